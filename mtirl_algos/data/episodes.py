"""Demonstrations whose observations or actions are arrays, and their ``.npz`` file.

The file holds ``obs`` (each episode's T + 1 rows, end to end), ``acts`` (T rows each), and for each episode
``lengths`` (T), ``terminated`` and ``task``.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from mtirl_algos._runtime.archive import read_arrays, write_arrays
from mtirl_algos._runtime.atomic import PathLike
from mtirl_envs.errors import InputError

_KEYS = ("obs", "acts", "lengths", "terminated", "task")


@dataclass(frozen=True, eq=False)
class Episode:
    """T actions and the T + 1 observations around them. `terminal` is false if the episode was only cut short."""

    obs: np.ndarray
    acts: np.ndarray
    terminal: bool

    def __len__(self) -> int:
        return len(self.acts)


def check_episode(place: str, episode: Episode) -> Episode:
    """Return `episode`, or anything with its fields, as an `Episode` of finite numbers. Errors start with `place`."""
    arrays = []
    for name, given in [("observation", episode.obs), ("action", episode.acts)]:
        try:
            values = np.asarray(given)
        except ValueError as error:
            raise InputError(f"{place}: the {name}s differ in shape.") from error
        if values.ndim == 0 or values.dtype.kind not in "biuf":
            raise InputError(f"{place}: the {name}s must be an array of numbers, with a row for each step.")
        if not np.isfinite(values).all():
            step = np.argwhere(~np.isfinite(values))[0, 0]
            raise InputError(f"{place}, step {step}: the {name} {values[step]} is not finite.")
        arrays.append(values)
    obs, acts = arrays
    if len(acts) == 0 or len(obs) != len(acts) + 1:
        raise InputError(
            f"{place} has {len(obs)} observations and {len(acts)} actions. "
            "An episode needs at least one action, and one more observation than actions."
        )
    return Episode(obs, acts, bool(episode.terminal))


def write_episodes(path: PathLike, episodes: Mapping[str, Sequence[Episode]]) -> None:
    """Write each task's episodes to one file."""
    tasks, checked = [], []
    for task, group in episodes.items():
        for number, given in enumerate(group):
            checked.append(check_episode(f"Task {task!r}, episode {number}", given))
            tasks.append(str(task))
            found, first = ((each.obs.shape[1:], each.acts.shape[1:]) for each in (checked[-1], checked[0]))
            if found != first:
                raise InputError(
                    f"Task {task!r}, episode {number} has observations and actions of shapes {found}, but the first "
                    f"episode has {first}. Write each environment's episodes to its own file."
                )
    if not checked:
        raise InputError(f"There are no episodes to write to {path}.")
    columns = (
        np.concatenate([episode.obs for episode in checked]),
        np.concatenate([episode.acts for episode in checked]),
        [len(episode) for episode in checked],
        [episode.terminal for episode in checked],
        tasks,
    )
    write_arrays(path, dict(zip(_KEYS, columns, strict=True)))


def read_episodes(path: PathLike) -> dict[str, list[Episode]]:
    """Read a file's episodes by task, in the file's order."""
    arrays = read_arrays(path)
    if missing := [key for key in _KEYS if key not in arrays]:
        raise InputError(f"{path} lacks {', '.join(missing)}. A demonstrations file holds {', '.join(_KEYS)}.")
    obs, acts, lengths, terminated, tasks = (arrays[key] for key in _KEYS)
    if lengths.ndim != 1 or lengths.dtype.kind not in "iu" or len(lengths) == 0 or lengths.min() < 1:
        raise InputError(f"{path}: lengths must list a positive whole number of actions for each episode.")
    if terminated.shape != lengths.shape or tasks.shape != lengths.shape:
        raise InputError(f"{path}: terminated and task must each have {len(lengths)} entries, as lengths has.")
    if not np.isin(terminated, [0, 1]).all():
        raise InputError(f"{path}: terminated must be true or false for each episode.")
    steps = sum(lengths.tolist())
    if obs.shape[:1] != (steps + len(lengths),) or acts.shape[:1] != (steps,):
        raise InputError(
            f"{path}: lengths calls for {steps + len(lengths)} rows of obs and {steps} of acts, but their shapes are "
            f"{obs.shape} and {acts.shape}. Each episode has one more observation than actions."
        )
    ends = np.cumsum(lengths, dtype=np.int64)[:-1]
    pieces = zip(np.split(obs, ends + np.arange(1, len(lengths))), np.split(acts, ends), terminated, strict=True)
    episodes: dict[str, list[Episode]] = {}
    for number, (task, piece) in enumerate(zip(tasks.astype(str).tolist(), pieces, strict=True)):
        episodes.setdefault(task, []).append(check_episode(f"{path}, episode {number}", Episode(*piece)))
    return episodes
