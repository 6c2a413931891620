"""What the trainers ask of a reward network, for any `RewardNet` on any device."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch as th
from stable_baselines3.common.preprocessing import preprocess_obs

from mtirl_algos.trainers.airl.experience import Steps
from mtirl_algos.trainers.airl.reward_nets import AbsorbingRewardNet

# The logit of a real step, from a `RewardNet`'s arguments and log π.
StepLogits = Callable[..., th.Tensor]


class Scores(NamedTuple):
    """The discriminator on N rows: real steps, and then final states."""

    logits: np.ndarray
    slopes: Any  # shape (features, N): ∇_s of each logit, with s and s' moving together; None unless asked for
    backward: Callable[..., None]  # from a loss's derivatives by those two, adds to the weights' gradients


class Scorer:
    """Runs `net` in torch."""

    def __init__(self, net: AbsorbingRewardNet) -> None:
        self.net = net
        self.radius = net.ending.mlp.state_scale.arrays()[1]

    def _states(self, obs: np.ndarray) -> Any:
        net = self.net
        return preprocess_obs(th.as_tensor(obs, device=net.device), net.observation_space, net.normalize_images)

    def rewards(self, steps: Steps) -> np.ndarray:
        return self.net.predict(*steps[:4])

    @th.no_grad()
    def resting(self, endings: np.ndarray) -> np.ndarray:
        """h(s)."""
        return self.net.ending.mlp(self._states(endings)).cpu().numpy()

    def score(
        self, step_logits: StepLogits, steps: Steps, endings: np.ndarray, log_policy: np.ndarray, with_slopes: bool
    ) -> Scores:
        """At rest there is no action to choose, and the logit is h(s)."""
        state, action, next_state, done = self.net.preprocess(*steps[:4])
        nudge = state.new_zeros((len(state) + len(endings), *state.shape[1:]), requires_grad=with_slopes)
        moving, resting = nudge.split([len(state), len(endings)])
        logits = step_logits(state + moving, action, next_state + moving, done, state.new_tensor(log_policy))
        if len(endings):
            logits = th.cat([logits, self.net.ending.mlp(self._states(endings) + resting)])
        outputs = [logits]
        if with_slopes:
            (slopes,) = th.autograd.grad(logits.sum(), nudge, create_graph=True, materialize_grads=True)
            outputs.append(slopes.flatten(1).T)

        def backward(*derivatives: np.ndarray) -> None:
            pairs = zip(outputs, derivatives, strict=True)
            th.stack([(output * output.new_tensor(by)).sum() for output, by in pairs]).sum().backward()

        return Scores(logits.numpy(force=True), outputs[1].numpy(force=True) if with_slopes else None, backward)
