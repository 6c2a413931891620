"""What `ContextAIRL` makes of a new task: its two networks, and a trainer that goes on from them."""

from dataclasses import dataclass, field, replace

import numpy as np
import torch as th
from stable_baselines3.common.vec_env import VecEnv

from mtirl_algos._runtime.atomic import PathLike
from mtirl_algos.data.episodes import Episode
from mtirl_algos.trainers.airl import policies, saving
from mtirl_algos.trainers.airl.buffers import Steps
from mtirl_algos.trainers.airl.conditioning import fix_context
from mtirl_algos.trainers.airl.policies import ScaledPolicy
from mtirl_algos.trainers.airl.reward_nets import AbsorbingRewardNet
from mtirl_algos.trainers.airl.scaling import Scales
from mtirl_algos.trainers.airl.settings import AIRLSettings
from mtirl_algos.trainers.airl.trainer import FastAIRL
from mtirl_algos.trainers.meta.encoder import surprise

# Shares of PPO's usual rate and noise, and of cloning's usual rate. More would undo what the sources taught.
_CAUTION, _CLONING_CAUTION = 0.5, 0.15
_UPDATES, _RATE, _NEW_ROWS, _SOURCE_ROWS, _SOURCE_WEIGHT = 300, 1e-3, 128, 256, 4
_CONTEXT_PACE = 30  # the context's learning rate, against the weights'


@dataclass(frozen=True, eq=False)
class Adaptation:
    """A new task's policy and reward. Both take the environment's own observations.

    Args:
        policy: a Stable-Baselines3 policy.
        reward_test: an imitation `RewardNet`, without shaping.
        context: what the encoder read from the demonstrations.
        context_std: its standard deviation under the encoder, which falls with more demonstrations.
        novelty: how far they lie from the nearest source episode. Above 1, they are unlike any.
        settings: those that the networks were trained with.
    """

    policy: ScaledPolicy = field(repr=False)
    reward_test: AbsorbingRewardNet = field(repr=False)
    context: np.ndarray
    context_std: np.ndarray
    novelty: float
    settings: AIRLSettings = field(repr=False)

    def save(self, folder: PathLike) -> None:
        """Write ``folder/model.npz``, for `load_policy` and `load_reward`.

        Args:
            folder: where to write. An earlier model there is replaced.

        Raises:
            InputError: if it cannot be written, or its ``model.npz`` is another kind of file.
        """
        saving.save_networks(folder, self.policy, self.reward_test, self.settings)


def clone_beside_sources(
    policy: ScaledPolicy, context: np.ndarray, new: Steps, sources: Steps, rng: np.random.Generator
) -> dict[str, th.Tensor]:
    """Fit π(a | s, z) and one z to a `new` task's steps, while the policy goes on cloning the `sources` at theirs.

    A clone of one episode alone forgets all that the episode does not show, such as how to recover from a stumble.

    Returns:
        The weights of π(a | s) at the z that was found.
    """
    start = th.tensor(context, device=policy.device)
    shift = th.nn.Parameter(th.zeros_like(start))

    def loss(progress: float) -> th.Tensor:
        own, others = rng.integers(len(new.age), size=_NEW_ROWS), rng.integers(len(sources.age), size=_SOURCE_ROWS)
        contexts = (start + _CONTEXT_PACE * shift).expand(_NEW_ROWS, -1)
        obs, acts = (
            policies.observe(policy, sources.obs[others]),
            th.as_tensor(sources.acts[others], device=policy.device),
        )
        kept = policies.log_probability(policy, obs, acts).mean()
        return surprise(policy, new.obs[own], new.acts[own], contexts).mean() - _SOURCE_WEIGHT * kept

    policies.descend([shift, *policies.mean_weights(policy)], loss, _UPDATES, _RATE)
    return fix_context(policy.state_dict(), (start + _CONTEXT_PACE * shift).numpy(force=True))


class RefiningAIRL(FastAIRL):
    """A `FastAIRL` that starts from an `Adaptation`, and moves more gently than one that starts from nothing."""

    def __init__(
        self,
        start: Adaptation,
        episodes: list[Episode],
        venv: VecEnv,
        settings: AIRLSettings,
        slope_limit: float | None,
        rng: np.random.Generator,
    ) -> None:
        self.context, self.context_std, self.novelty = start.context, start.context_std, start.novelty
        actions = start.policy.action_scale.scale if start.policy.action_scale else None
        super().__init__(
            demonstrations=episodes,
            venv=venv,
            settings=replace(settings, learning_rate=_CAUTION * settings.learning_rate),
            rng=rng,
            device=start.policy.device,
            scales=Scales(venv.observation_space, venv.action_space, None, actions),
        )
        self.policy.load_state_dict(start.policy.state_dict())
        self.gen_algo.policy.scale_actions(actions, _CAUTION * settings.action_noise)
        # The shaping potential starts again from zero, which is where its penalty holds it.
        self.reward_test.load_state_dict(start.reward_test.state_dict())
        self._reward_net.potential.state_scale.assign(self.discriminator.ending.mlp.state_scale.scale)  # type: ignore[union-attr, operator]
        self._slope_limit, self.samples.prior_episodes = slope_limit, 1

    def _warm_start(self) -> None:
        """`clone_beside_sources` has cloned the demonstrations."""

    def _clone(self, n_updates: int, rate: float) -> None:
        with policies.temporary_noise(self.policy, policies.CLONING_NOISE):
            super()._clone(n_updates, _CLONING_CAUTION * rate)
