"""The learner that shows the discriminator what failure looks like."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch as th
from imitation.rewards.reward_nets import RewardNet

from mtirl_algos.trainers.airl import policies
from mtirl_algos.trainers.airl.buffers import Steps
from mtirl_algos.trainers.airl.learner import FreshLearner, Updates
from mtirl_algos.trainers.airl.ranking import RIVALS, RewardCheck
from mtirl_algos.trainers.airl.rollouts import Recorder
from mtirl_algos.trainers.airl.scaling import Scale
from mtirl_algos.trainers.airl.settings import AIRLSettings

# Bolder than `retrain`'s, since it follows a reward that moves.
_UPDATES = Updates(n_epochs=4, batch_size=256, learning_rate=2e-3)
_HISTORY, _RIVAL_STEPS = 100_000, 16_384
# In steps of one learner: when it is the "early" policy, and from when it is "newly trained".
_EARLY, _TRAINED = 8192, 32_768
_LAST_LEARNER = 0.3


class Explorer:
    """A PPO that starts from nothing and is trained on the unshaped reward, as a user's new learner will be.

    A cloned generator is good from its first step, so against it alone a reward never learns what to avoid.

    Attributes:
        history: a uniform sample of all the steps that it has taken.
        rivals: its steps when it was random, early in its training and most recently, by their names in `RIVALS`.
        timesteps: how many steps it has taken.
    """

    def __init__(
        self, recorder: Recorder, settings: AIRLSettings, discount: float, actions: Scale | None, device: th.device
    ) -> None:
        self._recipe = recorder, settings.n_envs * settings.n_steps, _UPDATES, discount, actions, device
        self._learner: FreshLearner | None = None
        self.history: Steps | None = None
        self.rivals: dict[str, Steps] = {}
        self.timesteps = self._credit = 0

    @property
    def learner(self) -> FreshLearner:
        self._learner = self._learner or FreshLearner(*self._recipe)
        return self._learner

    def inherit(self, other: Explorer) -> None:
        """Start from what failure looked like on a related task."""
        self.history = other.history
        self.rivals = {name: other.rivals[name] for name in RIVALS[:1] if name in other.rivals}

    def retire(self) -> None:
        """Let a trained learner make way for a new one, which has none of its habits."""
        if self._learner and self._learner.algo.num_timesteps >= _TRAINED:
            self._learner = None

    def begin_round(self, rounds_left: int, n_rounds: int, timesteps: int, check: Callable[[], RewardCheck]) -> None:
        """Allow `timesteps` more.

        A learner that has caught up with the demonstrations has no more to show. The last rounds, if they are long
        enough, then go to a new one.
        """
        last = int(_LAST_LEARNER * n_rounds)
        if rounds_left == last and last * timesteps >= 2 * _TRAINED and check().caught_up:
            self.retire()
        self._credit += timesteps

    @property
    def is_due(self) -> bool:
        """Whether it has been allowed a whole rollout."""
        return self._credit >= self.learner.rollout

    def learn(self, reward: RewardNet, horizon: int, anew: bool, rng: np.random.Generator) -> Steps:
        """Take one rollout, and keep a share of it. With `anew`, the episodes under way are someone else's."""
        age = self.learner.algo.num_timesteps
        with self.learner.recorder.recording(horizon, rng, anew or not age):
            steps = self.learner.learn(lambda steps: reward.predict(*steps[:4]) + self._entropy_bonus(steps))
        self._remember(steps, rng)
        name = RIVALS[0 if not age else 1 if age <= _EARLY else 2]
        if name != RIVALS[2] or age >= _TRAINED:
            latest = Steps.join([self.rivals[name], steps]) if age >= _TRAINED + len(steps.age) else steps
            self.rivals[name] = latest.take(slice(-steps.fitting(_RIVAL_STEPS), None))
        self.timesteps += len(steps.age)
        self._credit -= len(steps.age)
        return steps

    @th.no_grad()
    def _entropy_bonus(self, steps: Steps) -> np.ndarray | float:
        """Where states and actions are few, a greedy learner visits only some, and the rest all look alike."""
        policy = self.learner.algo.policy
        if policy.features_extractor.continuous.any() or policy.action_scale:
            return 0.0
        acts = th.as_tensor(steps.acts, device=policy.device)
        surprise = -policies.log_probability(policy, policies.observe(policy, steps.obs), acts).numpy(force=True)
        return surprise - surprise.mean()

    def logs(self) -> dict[str, float]:
        """The mean true return and length of its latest episodes."""
        episodes, keys = self.learner.algo.ep_info_buffer, {"ep_rew_mean": "r", "ep_len_mean": "l"}
        return {name: float(np.mean([one[key] for one in episodes])) for name, key in keys.items() if episodes}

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
            "counts": [self.timesteps, self._credit],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._learner = None
        if state["learner"]:
            # Its first weights come from the global generator.
            with th.random.fork_rng(devices=[]):
                self.learner.load_state_dict(state["learner"])
        self.history = state["history"] and Steps(*state["history"])
        self.rivals = {name: Steps(*fields) for name, fields in state["rivals"].items()}
        self.timesteps, self._credit = state["counts"]
