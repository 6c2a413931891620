"""An on-policy generator's `learn`, with each rollout's rewards and values computed in one batch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from mtirl_algos.trainers.airl.buffers import Steps
from mtirl_algos.trainers.airl.policies import observe
from mtirl_algos.trainers.airl.rollouts import Recorder


@dataclass
class BatchedLearner:
    """Runs Stable-Baselines3's `learn` for `algo`, with another `collect_rollouts`. `algo` itself is not altered.

    The stock one calls the reward and the critic at every step, where one call for the rollout will do.

    Args:
        label: returns the steps that `recorder` holds, whether each was its episode's last, and their rewards.
    """

    algo: Any
    recorder: Recorder
    label: Callable[[], tuple[Steps, np.ndarray, np.ndarray]]

    def learn(self: Any, *arguments: Any, **options: Any) -> None:
        OnPolicyAlgorithm.learn(self, *arguments, **options)
        # Callbacks keep `learn`'s variables, and through this they would keep a dropped trainer's replay in memory.
        self.label = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self.algo, name)

    def collect_rollouts(self, env: object, callback: BaseCallback, buffer: Any, n_rollout_steps: int) -> bool:
        algo, policy, space, samples = self.algo, self.algo.policy, self.algo.action_space, []
        policy.set_training_mode(False)
        if algo.use_sde:
            policy.reset_noise(algo.n_envs)
        callback.on_rollout_start()
        for step in range(n_rollout_steps):
            if algo.use_sde and algo.sde_sample_freq > 0 and step % algo.sde_sample_freq == 0:
                policy.reset_noise(algo.n_envs)
            with th.no_grad():
                samples.append(policy.get_distribution(observe(policy, self.recorder.obs)).sample())
            actions = samples[-1].cpu().numpy().reshape(-1, *space.shape)
            if policy.squash_output:
                actions = policy.unscale_action(actions)
            elif isinstance(space, spaces.Box):
                actions = actions.clip(space.low, space.high)
            new_obs, _, dones, infos = self.recorder.step(actions)
            algo.num_timesteps += algo.n_envs
            callback.update_locals({"actions": actions, "new_obs": new_obs, "dones": dones, "infos": infos})
            if not callback.on_step():
                return False
            algo._update_info_buffer([infos[row] for row in dones.nonzero()[0]], dones[dones])
        self._fill(buffer, th.cat(samples), *self.label())
        callback.on_rollout_end()
        return True

    @th.no_grad()
    def _fill(self, buffer: Any, samples: th.Tensor, steps: Steps, last: np.ndarray, rewards: np.ndarray) -> None:
        policy, n_envs = self.algo.policy, buffer.n_envs
        # A cut episode goes on being worth its last state's value, and so does the end of the rollout.
        cut = np.flatnonzero(last & ~steps.terminated)
        ahead = np.concatenate([steps.next_obs[cut], steps.next_obs[-n_envs:]])
        onward = policy.predict_values(observe(policy, ahead)).flatten()
        rewards[cut] += self.algo.gamma * onward[:-n_envs].cpu().numpy()
        values, log_probs, _ = policy.evaluate_actions(obs := observe(policy, steps.obs), samples)
        fields = {"observations": obs, "rewards": rewards, "episode_starts": np.roll(last, n_envs)}
        buffer.reset()
        _assign(vars(buffer), fields | {"actions": samples, "values": values, "log_probs": log_probs})
        buffer.pos, buffer.full = buffer.buffer_size, True
        buffer.compute_returns_and_advantage(onward[-n_envs:], last[-n_envs:])


def _assign(arrays: dict[str, Any], fields: dict[str, Any]) -> None:
    for name, field in fields.items():
        if isinstance(field, dict):
            _assign(arrays[name], field)
        else:
            arrays[name].ravel()[:] = th.as_tensor(field).cpu().numpy().ravel()
