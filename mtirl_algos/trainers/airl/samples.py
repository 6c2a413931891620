"""What the discriminator learns from: the demonstrations, and every kind of negative."""

from collections.abc import Sequence

import numpy as np

from mtirl_algos.data.episodes import Episode
from mtirl_algos.trainers.airl.buffers import Minibatch, ReplayBuffer, Steps
from mtirl_algos.trainers.airl.reward_nets import AbsorbingRewardNet
from mtirl_algos.trainers.airl.settings import AIRLSettings

_PADDING = 3  # the default horizon, in lengths of a demonstration that terminates
_AHEAD_SHARE, _STALLING_MARGIN = 0.25, 1.0
_ENOUGH_TO_CLONE, _LEAST_EXPLORING = 8, 0.3
_FAILURE_QUANTILE, _BASELINE_STEPS = 0.1, 1024


class Samples:
    """One task's steps, all cut or padded to one `horizon`.

    Attributes:
        expert: the demonstrations.
        coverage: how far a clone of them can be relied on, from 0 for one episode to 1.
        explorer_share: the explorer's share of the steps and of the negatives. A poor clone needs more of its own.
        generated: the generator's `latest` steps, once it has taken some.
        explored: the explorer's, from all its history.
    """

    def __init__(self, settings: AIRLSettings) -> None:
        self._settings = settings
        self.latest: Steps | None = None
        self._history: Steps | None = None
        self._ahead: list[ReplayBuffer] = []
        self._stalling = False

    def show(self, episodes: Sequence[Episode], time_limit: float) -> None:
        """Take these demonstrations, and the horizon that follows from them."""
        longest = max(map(len, episodes))
        padded = max(len(episode) * (_PADDING if episode.terminal else 1) for episode in episodes)
        self.time_limit, self.horizon = time_limit, self._settings.horizon or int(min(padded, max(time_limit, longest)))
        self.coverage = min((len(episodes) - 1) / (_ENOUGH_TO_CLONE - 1), 1)
        share = self._settings.explorer_share * bool(self._settings.cloning_updates)
        self.explorer_share = share * (_LEAST_EXPLORING + (1 - _LEAST_EXPLORING) * self.coverage)
        self.expert = ReplayBuffer(Steps.of(episodes, time_limit), self.horizon)
        self.generated, self.explored = self._buffer(self.latest), self._buffer(self._history)

    def _buffer(self, steps: Steps | None) -> ReplayBuffer | None:
        return None if steps is None else ReplayBuffer(steps, self.horizon)

    def add_generated(self, steps: Steps) -> None:
        kept = steps if self.latest is None else Steps.join([self.latest, steps])
        capacity = steps.fitting(self._settings.gen_replay_buffer_capacity)
        self.latest = kept.take(slice(-max(capacity, len(steps.age)), None))
        self.generated = self._buffer(self.latest)

    def set_explored(self, history: Steps | None) -> None:
        self._history, self.explored = history, self._buffer(history)

    def set_ahead(self, rivals: Sequence[Steps]) -> None:
        """Take the steps of policies that outrank the demonstrations."""
        self._ahead = [ReplayBuffer(steps, self.horizon) for steps in rivals]

    @property
    def _replays(self) -> list[tuple[ReplayBuffer, float]]:
        """The replays of negatives, each with its share."""
        if self.generated is None or self.explored is None:
            return [(replay, 1.0) for replay in (self.generated, self.explored) if replay]
        share, ahead = self.explorer_share, _AHEAD_SHARE * bool(self._ahead)
        own = [(self.explored, share * (1 - ahead)), (self.generated, (1 - share) * (1 - ahead))]
        return [pair for pair in own if pair[1]] + [(replay, ahead / len(self._ahead)) for replay in self._ahead]

    def draw_negatives(self, size: int, rng: np.random.Generator, other: ReplayBuffer | None = None) -> list[Minibatch]:
        """Draw about `size` negatives, half of them from `other` if that is given, and add the made-up kinds."""
        settings, own = self._settings, 0.5 if other else 1
        parts = [replay.draw(size, rng, own * share) for replay, share in self._replays]
        parts += [other.draw(size, rng, 1 - own)] if other else []
        if self.expert.absorbed and settings.stopping_weight:
            # No learner may ever reach a wrong ending, and then nothing else would keep its reward low.
            parts.append(parts[0].stopped(1 + size // 4, settings.stopping_weight))
        if settings.stalling_weight and self._stalling:
            parts.append(self.expert.stalled(1 + size // 2, rng, settings.stalling_weight))
        return parts

    def review_stalling(self, reward: AbsorbingRewardNet, rng: np.random.Generator) -> None:
        """Decide whether the next updates get stalled negatives.

        Where demonstrations terminate, they make every step cost more against resting, and so they stop at a margin.
        More would make a wrong ending a way out. And if learners rest at the demonstrated endings more than the
        demonstrator does, those are failures, and getting on toward them is no progress.
        """
        self._stalling = self.explored is not None
        if self._stalling and self.expert.absorbed:
            resting, moving = float(reward.ending.baseline), reward.step_rewards(self.expert.sample(256, rng)).mean()
            self._stalling = resting > 0 and resting - moving < _STALLING_MARGIN

    def draw_endings(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """Draw `n` final states from each replay that has some."""
        groups = [self.expert.endings, *(replay.endings for replay, _ in self._replays)]
        return np.concatenate([group[rng.integers(len(group), size=n)] if len(group) else group for group in groups])

    def set_baseline(self, reward: AbsorbingRewardNet, discount: float, rng: np.random.Generator) -> None:
        """Make resting worth nothing where the demonstrations end.

        If they never do, every ending is a failure, and resting pays what the learners' poorer steps do. Any less, and
        a learner would only stay alive.
        """
        ending, replays = reward.ending, self._replays
        ends = any(len(replay.endings) for replay, _ in replays)
        if self.expert.absorbed and (ends or ending.steps):
            ending.steps.fill_(discount / (1 - discount))
            ending.baseline.fill_(reward.mean_resting(self.expert.endings[-256:]))
        elif ends:
            steps = Steps.join([replay.draw(_BASELINE_STEPS, rng, share).steps for replay, share in replays])
            ending.steps.zero_()
            ending.baseline.fill_(np.quantile(reward.step_rewards(steps), _FAILURE_QUANTILE))
