"""What the trainers ask of a generator's policy, for any Stable-Baselines3 policy on any device."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.sac.policies import SACPolicy

from mtirl_algos.trainers.airl.distributions import Gaussian
from mtirl_algos.trainers.airl.experience import Occupancy, Steps

CLONING_BATCH = 256
CLONING_ADAM: dict[str, Any] = {"lr": 3e-3, "betas": (0.9, 0.999), "eps": 1e-8}


class Actor:
    """Runs `algo`'s policy in torch. A sample is an action as its distribution has it, before any clipping."""

    def __init__(self, algo: Any) -> None:
        self.algo = algo
        self.policy: Any = algo.policy
        space = self.policy.action_space
        clips = isinstance(space, spaces.Box) and not self.policy.squash_output
        self.bounds = (space.low.reshape(-1, 1), space.high.reshape(-1, 1)) if clips else ()

    def _tensor(self, values: np.ndarray) -> th.Tensor:
        return th.as_tensor(values, device=self.policy.device)

    def _samples(self, acts: np.ndarray) -> np.ndarray:
        acts = (self.policy.scale_action(acts) if self.policy.squash_output else acts).astype(np.float32)
        return acts if isinstance(self.policy.action_space, spaces.Discrete) else acts.reshape(len(acts), -1)

    def _distribution(self, obs: np.ndarray) -> Any:
        if not isinstance(self.policy, SACPolicy):
            return self.policy.get_distribution(self._tensor(obs))
        mean, log_std, extras = self.policy.actor.get_action_dist_params(self._tensor(obs))
        return self.policy.actor.action_dist.proba_distribution(mean, log_std, **extras)

    def _clipped(self, normal: Any, samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean, log_std = (values.numpy(force=True).T for values in (normal.mean, normal.stddev.log()))
        return Gaussian(mean, log_std).clipped(samples, *self.bounds)

    @th.no_grad()
    def sample(self, obs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self._distribution(obs).sample().cpu().numpy()

    @th.no_grad()
    def log_probability(self, steps: Steps) -> np.ndarray:
        """log π(a | s) of actions as the environment got them, clipped."""
        return self._of_actions(self._distribution(steps.obs), steps.acts)

    @th.no_grad()
    def log_probabilities(self, steps: Steps, samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`log_probability`, and that of the samples which those actions came from."""
        distribution = self._distribution(steps.obs)
        return self._of_actions(distribution, steps.acts), self._of_samples(distribution, samples)

    def _of_actions(self, distribution: Any, acts: np.ndarray) -> np.ndarray:
        if self.bounds:
            return self._clipped(distribution.distribution, self._samples(acts))[0]
        return self._of_samples(distribution, self._samples(acts))

    def _of_samples(self, distribution: Any, samples: np.ndarray) -> np.ndarray:
        return distribution.log_prob(self._tensor(samples)).cpu().numpy()

    @th.no_grad()
    def values(self, obs: np.ndarray) -> np.ndarray:
        return self.policy.predict_values(self._tensor(obs)).flatten().cpu().numpy()

    def clone(self, expert: Occupancy, n_updates: int, rng: np.random.Generator) -> None:
        """Fit the policy to demonstrated actions. A Gaussian keeps its spread, so that it still explores."""
        weights = [weight for name, weight in self.policy.named_parameters() if "log_std" not in name]
        optimizer = th.optim.Adam(weights, **CLONING_ADAM, fused=True)
        for _ in range(n_updates):
            self.policy.zero_grad()
            self._cloning_loss(expert.sample(CLONING_BATCH, rng)).backward()
            optimizer.step()

    def _cloning_loss(self, steps: Steps) -> th.Tensor:
        samples = self._samples(steps.acts)
        if self.policy.squash_output:
            # Under a tanh, an action at its bound has no finite likelihood.
            chosen = self.policy._predict(self._tensor(steps.obs), deterministic=True)
            return (chosen - self._tensor(samples)).square().mean()
        distribution = self._distribution(steps.obs)
        if not self.bounds:
            return -distribution.log_prob(self._tensor(samples)).mean()
        # This has the gradient of −log π.
        normal = distribution.distribution
        return -(normal.mean * self._tensor(self._clipped(normal, samples)[1].T)).sum(1).mean()

    def update(self) -> None:
        """Run an on-policy generator's own update on its filled rollout buffer."""
        self.algo.train()
