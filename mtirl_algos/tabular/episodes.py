"""Demonstrations in a finite MDP, as flat arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mtirl_envs.arrays import BoolArray, FloatArray, IntArray

UNKNOWN = -1


@dataclass(frozen=True, eq=False)
class Episodes:
    """Decisions in order of episode and step.

    Args:
        episode: for each decision, its episode's number, from 0. So are `step`, `state` and `action`.
        task: for each episode, its task's number.
        final: for each episode, the state after its last decision, or `UNKNOWN`.
    """

    episode: IntArray
    step: IntArray
    state: IntArray
    action: IntArray
    task: IntArray
    final: IntArray

    def __len__(self) -> int:
        return len(self.task)

    @cached_property
    def lengths(self) -> IntArray:
        return np.bincount(self.episode, minlength=len(self))

    @property
    def next_state(self) -> IntArray:
        """For each decision, the state that followed, or `UNKNOWN`."""
        following = np.roll(self.state, -1)
        following[np.cumsum(self.lengths)[self.lengths > 0] - 1] = self.final[self.lengths > 0]
        return following

    def sum_by_task(self, values: np.ndarray, n_tasks: int) -> FloatArray:
        """Sum a number for each episode."""
        return np.bincount(self.task, values, n_tasks).astype(float)

    def apart(self) -> "Episodes":
        """Each episode as a task of its own."""
        return replace(self, task=np.arange(len(self)))

    def select(self, chosen: BoolArray) -> "Episodes":
        rows = chosen[self.episode]
        episode = (np.cumsum(chosen) - 1)[self.episode[rows]]
        return Episodes(
            episode, self.step[rows], self.state[rows], self.action[rows], self.task[chosen], self.final[chosen]
        )

    @staticmethod
    def join(tasks: Sequence["Episodes"]) -> "Episodes":
        """Join episodes, numbering the tasks by their place in `tasks`."""
        sizes = [len(part) for part in tasks]
        offsets = np.cumsum([0, *sizes[:-1]])
        return Episodes(
            np.concatenate([part.episode + offset for part, offset in zip(tasks, offsets, strict=True)]),
            np.concatenate([part.step for part in tasks]),
            np.concatenate([part.state for part in tasks]),
            np.concatenate([part.action for part in tasks]),
            np.repeat(np.arange(len(tasks)), sizes),
            np.concatenate([part.final for part in tasks]),
        )
