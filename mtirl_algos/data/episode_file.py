"""The ``.npz`` file of demonstrations whose observations or actions are arrays.

The file holds ``obs`` (each episode's T + 1 rows, end to end), ``acts`` (T rows each), and for each episode
``lengths`` (T), ``terminated`` and ``task``.
"""

from collections.abc import Mapping

import numpy as np

from mtirl_algos._runtime.archive import read_arrays, write_arrays
from mtirl_algos._runtime.atomic import PathLike
from mtirl_algos.data.episodes import AnyEpisodes, Episode, as_episodes, check_numbers
from mtirl_envs.errors import InputError

_KEYS = ("obs", "acts", "lengths", "terminated", "task")


def write_episodes(path: PathLike, episodes: Mapping[str, AnyEpisodes]) -> None:
    """Write demonstrations to an ``.npz`` file, whole or not at all.

    Args:
        path: the file, which is replaced.
        episodes: each task's, by name, in any form that the trainers take.

    Raises:
        InputError: if an episode is not finite, or they differ in the shapes of their steps.
    """
    tasks, checked = [], []
    for task, group in episodes.items():
        for number, given in enumerate(as_episodes(group, f"Task {task!r}")):
            checked.append(check_numbers(given, f"Task {task!r}, episode {number}"))
            tasks.append(str(task))
            found, first = _shapes(checked[-1]), _shapes(checked[0])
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


def _shapes(episode: Episode) -> tuple[object, ...]:
    obs = episode.obs
    return {name: obs[name].shape[1:] for name in obs.dtype.names or ()} or obs.shape[1:], episode.acts.shape[1:]


def read_episodes(path: PathLike) -> dict[str, list[Episode]]:
    """Read a file that `write_episodes`, ``mtirl demos`` or ``mtirl play`` wrote.

    Args:
        path: the ``.npz`` file.

    Returns:
        Each task's episodes, in the file's order.

    Raises:
        InputError: if its arrays are missing, inconsistent or not finite.
    """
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
    pieces = zip(
        np.split(obs, ends + np.arange(1, len(lengths))), np.split(acts, ends), map(bool, terminated), strict=True
    )
    episodes: dict[str, list[Episode]] = {}
    for number, (task, piece) in enumerate(zip(tasks.astype(str).tolist(), pieces, strict=True)):
        episodes.setdefault(task, []).append(check_numbers(Episode(*piece), f"{path}, episode {number}"))
    return episodes
