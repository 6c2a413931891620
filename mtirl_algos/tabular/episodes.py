"""Demonstrations in a finite MDP, as flat arrays."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mtirl_envs.arrays import BoolArray, FloatArray, IntArray

UNKNOWN = -1


def grouped(numbers: IntArray, count: int) -> list[IntArray]:
    """For each number up to `count`, the places where it stands."""
    return np.split(np.argsort(numbers, kind="stable"), np.cumsum(np.bincount(numbers, minlength=count))[:-1])


def places_by_label(labels: IntArray) -> list[tuple[int, IntArray]]:
    """Each label that occurs, in order, and the places where it stands."""
    distinct, numbers = np.unique(labels, return_inverse=True)
    return list(zip(distinct.tolist(), grouped(numbers, len(distinct)), strict=False))


@dataclass(frozen=True, eq=False)
class Panel:
    """Decisions in order of episode and step.

    Args:
        episode: for each decision, its episode's number, from 0.
        step: for each decision, its step.
        state: for each decision, its state's number.
        action: for each decision, its action's number.
        task: for each episode, its task's number.
        final: for each episode, the state after its last decision, or `UNKNOWN`.
        outcome: for each decision, the state that followed, or `UNKNOWN`. It is needed only if `step` has gaps.
        goal: for each episode, the state at which it ends, if they have goals.
    """

    episode: IntArray
    step: IntArray
    state: IntArray
    action: IntArray
    task: IntArray
    final: IntArray
    outcome: IntArray | None = None
    goal: IntArray | None = None

    def __len__(self) -> int:
        return len(self.task)

    @cached_property
    def lengths(self) -> IntArray:
        return np.bincount(self.episode, minlength=len(self))

    @property
    def next_state(self) -> IntArray:
        """For each decision, the state that followed, or `UNKNOWN`."""
        if self.outcome is not None:
            return self.outcome
        following = np.roll(self.state, -1)
        following[np.cumsum(self.lengths)[self.lengths > 0] - 1] = np.compress(self.lengths > 0, self.final)
        return following

    @property
    def last(self) -> BoolArray:
        """For each decision, whether it is its episode's last."""
        return np.diff(self.episode, append=len(self)) > 0

    @property
    def continues(self) -> BoolArray:
        """For each decision, whether it comes straight after the one before, even across a cut in its episode."""
        task = self.task[self.episode]
        follows = (np.diff(self.step) == 1) & (self.next_state[:-1] == self.state[1:]) & (task[:-1] == task[1:])
        return np.append(False, follows)[: len(task)]

    def sum_by_task(self, values: np.ndarray, n_tasks: int) -> FloatArray:
        """Sum a number for each episode."""
        return np.bincount(self.task, values, n_tasks).astype(float)

    def apart(self) -> Panel:
        """Each episode as a task of its own."""
        return replace(self, task=np.arange(len(self)))

    def select(self, chosen: BoolArray) -> Panel:
        kept = self.decisions(chosen[self.episode])
        episode = (np.cumsum(chosen) - 1)[kept.episode]
        return kept._renumbered(episode, chosen)

    def groups(self, number: IntArray) -> Iterator[tuple[IntArray, Panel]]:
        """Split the episodes by each one's `number`, into their places and themselves."""
        whole, count = replace(self, outcome=self.next_state), int(number.max()) + 1
        for places, rows in zip(grouped(number, count), grouped(number[self.episode], count), strict=True):
            own = whole.decisions(rows)
            yield places, own._renumbered(np.searchsorted(places, own.episode), places)

    def _renumbered(self, episode: IntArray, old: np.ndarray) -> Panel:
        goal = None if self.goal is None else self.goal[old]
        return replace(self, episode=episode, task=self.task[old], final=self.final[old], goal=goal)

    def decisions(self, chosen: np.ndarray) -> Panel:
        """Only these decisions, by mask or by place. Episodes keep their numbers, so some may be empty."""
        rows = {name: getattr(self, name)[chosen] for name in ("episode", "step", "state", "action")}
        return replace(self, outcome=self.next_state[chosen], **rows)

    def split(self, starts: BoolArray) -> Panel:
        """Begin a new episode at each of `starts`, a flag for each decision. Empty episodes are dropped."""
        starts = starts | np.roll(self.last, 1)
        outcome, pieces = self.next_state, self._renumbered(np.cumsum(starts) - 1, self.episode[starts])
        return replace(pieces, final=outcome[np.roll(starts, -1)], outcome=outcome)

    def cut(self, pieces: IntArray) -> Panel:
        """Cut each episode into its number of equal `pieces`."""
        lengths, episode = self.lengths, self.episode
        place = np.arange(len(episode)) - (np.cumsum(lengths) - lengths)[episode]
        return self.split(np.diff(place * pieces[episode] // lengths[episode], prepend=0) > 0)

    @property
    def places(self) -> IntArray:
        """For each episode, how many of its task's come before it. They must be in order of task."""
        return np.arange(len(self)) - np.searchsorted(self.task, self.task)

    @staticmethod
    def join(tasks: Sequence[Panel]) -> Panel:
        """Join episodes, numbering the tasks by their place in `tasks`."""
        sizes = [len(part) for part in tasks]
        offsets = np.cumsum([0, *sizes[:-1]])
        return Panel(
            np.concatenate([part.episode + offset for part, offset in zip(tasks, offsets, strict=True)]),
            np.concatenate([part.step for part in tasks]),
            np.concatenate([part.state for part in tasks]),
            np.concatenate([part.action for part in tasks]),
            np.repeat(np.arange(len(tasks)), sizes),
            np.concatenate([part.final for part in tasks]),
            np.concatenate([part.next_state for part in tasks]),
        )
