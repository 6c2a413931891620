"""The learner that shows the discriminator what failure looks like."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch as th

from mtirl_algos.trainers.airl.buffers import Steps
from mtirl_algos.trainers.airl.learner import FreshLearner, Updates
from mtirl_algos.trainers.airl.ranking import RIVALS
from mtirl_algos.trainers.airl.rollouts import Recorder
from mtirl_algos.trainers.airl.scaling import Scale
from mtirl_algos.trainers.airl.settings import AIRLSettings

# Bolder than `retrain`'s, since it follows a reward that moves.
_UPDATES = Updates(n_epochs=4, batch_size=256, learning_rate=2e-3)
_HISTORY, _RIVAL_STEPS = 100_000, 16_384
# In steps of one learner: when it is the "early" policy, and from when it is "newly trained".
_EARLY, TRAINED = 8192, 32_768


class Explorer:
    """A PPO that starts from nothing and is trained on the unshaped reward, as a user's new learner will be.

    A cloned generator is good from its first step, so against it alone a reward never learns what to avoid.

    Attributes:
        history: a uniform sample of all the steps that it has taken.
        rivals: its steps when it was random, early in its training and most recently, by their names in `RIVALS`.
        timesteps: how many steps it has taken.
        credit: how many it may still take. It takes them a whole rollout at a time.
    """

    def __init__(
        self, recorder: Recorder, settings: AIRLSettings, discount: float, actions: Scale | None, device: th.device
    ) -> None:
        self._recipe = recorder, settings.n_envs * settings.n_steps, _UPDATES, discount, actions, device
        self._learner: FreshLearner | None = None
        self.history: Steps | None = None
        self.rivals: dict[str, Steps] = {}
        self.timesteps = self.credit = 0

    @property
    def learner(self) -> FreshLearner:
        self._learner = self._learner or FreshLearner(*self._recipe)
        return self._learner

    def inherit(self, other: "Explorer") -> None:
        """Start from what failure looked like on a related task."""
        self.history, self.rivals = (
            other.history,
            {name: other.rivals[name] for name in RIVALS[:1] if name in other.rivals},
        )

    def retire(self) -> None:
        """Let a trained learner make way for a new one, which has none of its habits."""
        if self._learner and self._learner.algo.num_timesteps >= TRAINED:
            self._learner = None

    def learn(self, reward: Callable[[Steps], np.ndarray], rng: np.random.Generator) -> Steps:
        """Take one rollout while the recorder is recording, and keep a share of it."""
        age = self.learner.algo.num_timesteps
        steps = self.learner.learn(reward)
        self._remember(steps, rng)
        name = RIVALS[0 if not age else 1 if age <= _EARLY else 2]
        if name != RIVALS[2] or age >= TRAINED:
            latest = Steps.join([self.rivals[name], steps]) if age >= TRAINED + len(steps.age) else steps
            self.rivals[name] = latest.take(slice(-steps.fitting(_RIVAL_STEPS), None))
        self.timesteps += len(steps.age)
        self.credit -= len(steps.age)
        return steps

    def _remember(self, steps: Steps, rng: np.random.Generator) -> None:
        """Keep every step so far with the same probability."""
        taken = len(steps.age)
        if self.history is None or len(self.history.age) + taken <= steps.fitting(_HISTORY):
            self.history = steps if self.history is None else Steps.join([self.history, steps])
            return
        size = len(self.history.age)
        new = min(round(size * taken / (max(self.timesteps, size) + taken)), taken)
        kept = self.history.take(rng.permutation(size)[new:])
        self.history = Steps.join([kept, steps.take(rng.permutation(taken)[:new])])

    def state_dict(self) -> dict[str, Any]:
        learner = self._learner and self._learner.state_dict()
        return {
            "learner": learner,
            "history": self.history,
            "rivals": self.rivals,
            "counts": [self.timesteps, self.credit],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._learner = None
        if state["learner"]:
            # Its first weights come from the global generator.
            with th.random.fork_rng(devices=[]):
                self.learner.load_state_dict(state["learner"])
        self.history = state["history"] and Steps(*state["history"])
        self.rivals = {name: Steps(*fields) for name, fields in state["rivals"].items()}
        self.timesteps, self.credit = state["counts"]
