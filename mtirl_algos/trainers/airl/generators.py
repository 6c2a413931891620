"""The generator, a Stable-Baselines3 algorithm: the default one, its schedules, its replay and its state."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch as th
from imitation.rewards.reward_nets import RewardNet
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecEnv

from mtirl_algos.data.observations import as_rows
from mtirl_algos.trainers.airl.checks import checked_device
from mtirl_algos.trainers.airl.policies import ScaledPolicy
from mtirl_algos.trainers.airl.scaling import FixedScale, Scales
from mtirl_algos.trainers.airl.settings import AIRLSettings

_MAX_RELABELLED = 32_768
_REPLAY_ARRAYS = ("observations", "next_observations", "actions", "rewards", "dones", "timeouts")


def default_generator(venv: VecEnv, settings: AIRLSettings, scales: Scales, device: str | th.device) -> PPO:
    algo = PPO(
        ScaledPolicy,
        venv,
        learning_rate=settings.learning_rate,
        n_steps=settings.n_steps,
        batch_size=min(settings.batch_size, settings.n_steps * venv.num_envs),
        n_epochs=settings.n_epochs,
        gamma=settings.discount,
        policy_kwargs={
            "net_arch": list(settings.hidden),
            "activation_fn": th.nn.ReLU,
            "features_extractor_class": FixedScale,
            "features_extractor_kwargs": {"scale": scales.obs},
            "optimizer_kwargs": {"eps": 1e-5, "fused": True},
        },
        device=checked_device(device),
    )
    algo.policy.scale_actions(scales.acts, settings.action_noise)  # type: ignore[operator]
    return algo


@contextmanager
def scheduled(algo: Any, progress: float, rate_factor: float = 1.0) -> Iterator[None]:
    """Hold the algorithm's schedules at `progress`. It would take each round for a whole run, and end them at once."""
    with ExitStack() as undo:
        for name, factor in [("lr_schedule", rate_factor), ("clip_range", 1), ("clip_range_vf", 1)]:
            if schedule := getattr(algo, name, None):
                undo.callback(setattr, algo, name, schedule)
                setattr(algo, name, partial(lambda value, _: value, factor * schedule(1 - progress)))
        yield


@contextmanager
def fused(algo: Any) -> Iterator[None]:
    """On the CPU, Adam's default form takes three times as long for the same step."""
    optimizers = [getattr(module, "optimizer", None) for module in algo.policy.modules() if algo.device.type == "cpu"]
    groups = [group for optimizer in optimizers if type(optimizer) is th.optim.Adam for group in optimizer.param_groups]
    with ExitStack() as undo:
        for group in [group for group in groups if group["fused"] is group["foreach"] is None]:
            undo.callback(group.update, fused=None)
            group["fused"] = True
        yield


def relabel(algo: Any, reward: RewardNet, rng: np.random.Generator, most: int = _MAX_RELABELLED) -> None:
    """Give an off-policy generator's stored steps the current reward, or a random sample of `most` of them."""
    buffer = algo.replay_buffer
    if not (size := buffer.size() * buffer.n_envs):
        return
    rows = np.divmod(rng.choice(size, min(size, most), replace=False), buffer.n_envs)
    layouts = algo.observation_space, reward.observation_space
    obs, next_obs = (_observed(stored, rows, *layouts) for stored in (buffer.observations, buffer.next_observations))
    acts = algo.policy.unscale_action(buffer.actions[rows].reshape(-1, *algo.action_space.shape))
    terminated = buffer.dones[rows] > buffer.timeouts[rows]
    buffer.rewards[rows] = reward.predict_processed(obs, acts, next_obs, terminated, update_stats=False)


def _observed(stored: Any, rows: Any, stored_space: Any, space: Any) -> np.ndarray:
    """Some `rows` of a replay buffer's observations, as the environment gave them."""
    if isinstance(stored, dict):
        return as_rows({name: _observed(stored[name], rows, stored_space[name], space[name]) for name in stored})
    values = stored[rows].reshape(-1, *stored_space.shape)
    return values if stored_space.shape == space.shape else np.moveaxis(values, 1, -1)


def generator_state(algo: Any) -> dict[str, Any]:
    """Weights, optimisers and counters, without Stable-Baselines3's pickles."""
    variables = {name: getattr(algo, name) for name in algo._get_torch_save_params()[1]}
    return {"modules": algo.get_parameters(), "variables": variables, "counts": [algo.num_timesteps, algo._n_updates]}


def load_generator_state(algo: Any, state: dict[str, Any]) -> None:
    algo.set_parameters(state["modules"])
    for name in algo._get_torch_save_params()[1]:
        getattr(algo, name).data.copy_(state["variables"][name].detach())
    algo.num_timesteps, algo._n_updates = state["counts"]


def replay_state(buffer: Any) -> dict[str, Any]:
    """The filled part of an off-policy generator's replay buffer."""
    arrays: dict[str, np.ndarray] = {}
    for name in _REPLAY_ARRAYS:
        stored = getattr(buffer, name, {})
        arrays |= {f"{name}/{key}": stored[key] for key in stored} if isinstance(stored, dict) else {name: stored}
    return {
        "arrays": {name: array[: buffer.size()] for name, array in arrays.items()},
        "position": [buffer.pos, buffer.full],
    }


def load_replay_state(buffer: Any, state: dict[str, Any]) -> None:
    buffer.pos, buffer.full = state["position"]
    for name, array in replay_state(buffer)["arrays"].items():
        array[...] = state["arrays"][name]
