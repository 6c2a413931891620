"""What the discriminator learns from: the demonstrations, and every kind of negative."""

from collections.abc import Sequence

import numpy as np

from mtirl_algos.data.episodes import Episode
from mtirl_algos.trainers.airl.buffers import Minibatch, ReplayBuffer, Steps
from mtirl_algos.trainers.airl.reward_nets import AbsorbingRewardNet, Ending
from mtirl_algos.trainers.airl.settings import AIRLSettings

_PADDING = 3  # the default horizon, in lengths of a demonstration that terminates
_AHEAD_SHARE, _HAZARD_SHARE = 0.25, 0.1
_ENOUGH_TO_CLONE, _LEAST_EXPLORING = 8, 0.3


class Samples:
    """One task's steps, all cut or padded to one `horizon`.

    Attributes:
        expert: the demonstrations.
        whole_task: whether they show all that the policy is for.
        prior_episodes: how many more demonstrations the policy's start counts as.
        generated: the generator's `latest` steps, once it has taken some.
        explored: the explorer's, from all its history.
    """

    def __init__(self, settings: AIRLSettings) -> None:
        self._settings, self.whole_task, self.prior_episodes = settings, True, 0
        self.latest: Steps | None = None
        self._history: Steps | None = None
        self._ahead: list[ReplayBuffer] = []

    def show(self, episodes: Sequence[Episode], time_limit: float) -> None:
        """Take these demonstrations, and the horizon that follows from them."""
        longest = max(map(len, episodes))
        padded = max(len(episode) * (_PADDING if episode.terminal else 1) for episode in episodes)
        self.time_limit, self.horizon = time_limit, self._settings.horizon or int(min(padded, max(time_limit, longest)))
        self._n_episodes = len(episodes)
        self.expert = ReplayBuffer(Steps.of(episodes, time_limit), self.horizon)
        self._mostly_end = 2 * len(self.expert.endings) > len(episodes)
        self.generated, self.explored = self._buffer(self.latest), self._buffer(self._history)

    @property
    def coverage(self) -> float:
        """How far a clone of the demonstrations can be relied on, from 0 for one episode to 1."""
        return self.whole_task * min((self._n_episodes + self.prior_episodes - 1) / (_ENOUGH_TO_CLONE - 1), 1)

    @property
    def explorer_share(self) -> float:
        """The explorer's share of the steps and of the negatives. A poor clone needs more of its own."""
        share = self._settings.explorer_share * bool(self._settings.cloning_updates)
        return share * (_LEAST_EXPLORING + (1 - _LEAST_EXPLORING) * self.coverage)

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
    def replays(self) -> list[tuple[ReplayBuffer, float]]:
        """The replays of negatives, each with its share."""
        if self.generated is None or self.explored is None:
            return [(replay, 1.0) for replay in (self.generated, self.explored) if replay]
        share, ahead = self.explorer_share, _AHEAD_SHARE * bool(self._ahead)
        own = [(self.explored, share * (1 - ahead)), (self.generated, (1 - share) * (1 - ahead))]
        return [pair for pair in own if pair[1]] + [(replay, ahead / len(self._ahead)) for replay in self._ahead]

    def draw_negatives(
        self, size: int, ending: Ending, rng: np.random.Generator, other: ReplayBuffer | None = None
    ) -> list[Minibatch]:
        """Draw about `size` negatives, half of them from `other` if that is given, and add the made-up kinds."""
        settings, own = self._settings, 0.5 if other else 1
        parts = [replay.draw(size, rng, own * share) for replay, share in self.replays]
        parts += [other.draw(size, rng, 1 - own)] if other else []
        if self.expert.absorbed and settings.stopping_weight:
            # No learner may ever reach a wrong ending, and then nothing else would keep its reward low.
            parts.append(parts[0].stopped(1 + size // 4, settings.stopping_weight))
        # Getting on toward a failure is no progress.
        if settings.stalling_weight and self.explored and (not self.expert.absorbed or self.has_goal(ending)):
            parts.append(self.expert.stalled(1 + size // 2, rng, settings.stalling_weight))
        return parts

    def draw_endings(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """Draw `n` final states from each replay that has some."""
        groups = [self.expert.endings, *(replay.endings for replay, _ in self.replays)]
        return np.concatenate([group[rng.integers(len(group), size=n)] if len(group) else group for group in groups])

    def draw_expert(self, size: int, net: AbsorbingRewardNet, rng: np.random.Generator) -> Minibatch:
        """Draw demonstrated steps. Arrivals at a goal among hazards count for more, so that the reward leads there."""
        batch = self.expert.draw(size, rng)
        if not (self.has_goal(net.ending) and self.has_hazards):
            return batch
        arrivals = self.expert.arrivals(size, rng)
        # A demonstrator fails now and then, and such an ending is one that learners reach too. So the lesser half go.
        best = np.argsort(-net.resting_rewards(arrivals.next_obs))[: size // 2]
        return batch._replace(steps=Steps.join([batch.steps.take(slice(len(best), None)), arrivals.take(best)]))

    def has_goal(self, ending: Ending) -> bool:
        """Whether the demonstrations end on purpose: most of them do, and rest there more than the learners."""
        return bool(self.explored and self._mostly_end and self.expert.absorbed and ending.baseline > 0)

    @property
    def has_hazards(self) -> bool:
        """Whether the explorer often ends in under half the time of a typical demonstration, which is no success."""
        if self.explored is None or not len(self.explored.endings) or not self.expert.absorbed:
            return False
        return bool(np.mean(self.explored.lengths < np.median(self.expert.lengths) / 2) > _HAZARD_SHARE)
