"""`Episode`, and the one reader that turns every form of demonstration in memory into episodes."""

from collections.abc import Iterable, Mapping, Sized
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Protocol

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mtirl_algos.data.observations import as_rows, by_name
from mtirl_envs.errors import InputError

MAX_BATCHED_STEPS = 10_000_000
_TRUNCATED = "TimeLimit.truncated"
_COLUMNS = ("obs", "acts", "next_obs", "dones", "infos")


@dataclass(frozen=True, eq=False)
class Episode:
    """T actions and the T + 1 observations around them. imitation's `rollout` functions take it as a `Trajectory`.

    Args:
        obs: shape (T + 1, ...). For a `Dict` space, a structured array with a field for each key.
        acts: shape (T, ...).
        terminal: whether the episode terminated. It is false if it was only cut short, as by a time limit.
        rews: shape (T,): the environment's rewards, for `rollout_stats`. No learner reads them, and no file holds them.
    """

    obs: np.ndarray
    acts: np.ndarray
    terminal: bool
    rews: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.acts)

    @property
    def infos(self) -> np.ndarray:
        """A dictionary for each step. The last marks a cut, which keeps episodes apart when they are flattened."""
        return np.array([{}] * (len(self) - 1) + [{_TRUNCATED: not self.terminal}])


class Recording(Protocol):
    """An `Episode`, or imitation's `Trajectory` or `Transitions`."""

    @property
    def acts(self) -> np.ndarray: ...


# Several are episodes of any kind, Minari's among them, or batches of transitions.
type AnyEpisodes = Recording | tuple[ArrayLike, ArrayLike] | Iterable[object]


class UnorderedError(InputError):
    """Transitions that cannot be joined into episodes. `columns` holds them, for a caller that needs no order."""

    columns: dict[str, np.ndarray]


def as_episodes(
    demonstrations: AnyEpisodes, place: str = "Demonstrations", horizon: int | None = None
) -> list[Episode]:
    """Read demonstrations in any form. Their rewards are dropped, and their values are not looked at.

    Args:
        demonstrations: one or several of `Episode`, imitation's `Trajectory`, a pair of arrays (observations, actions)
            or a Minari episode, as a Minari dataset is; or imitation's `Transitions`, a `DataLoader` of them, or
            batches of them. A pair counts as terminal, as every episode of imitation's rollouts does. One whose last
            info has ``"TimeLimit.truncated"`` does not.
        place: how errors name them.
        horizon: transitions are also cut after this many steps, since an episode may begin where the last one stopped.

    Returns:
        At least one episode, each with as many observations as actions, or one more.
    """
    if not (items := _listed(demonstrations, place)):
        raise InputError(f"{place}: there are no episodes. Give at least one.")
    if all(isinstance(item, Mapping) and "obs" in item for item in items):
        return _joined(items, place, horizon)
    return [_as_episode(item, f"{place}, episode {number}") for number, item in enumerate(items)]


def check_numbers(episode: Episode, place: str) -> Episode:
    """Return `episode` if it has finite numbers and its final observation. Errors start with `place`."""
    for name, values in (by_name(episode.obs) | {"action": episode.acts}).items():
        if values.dtype.kind not in "biuf":
            raise InputError(f"{place}: the {name}s must be an array of numbers, with a row for each step.")
        if not np.isfinite(values).all():
            step = np.argwhere(~np.isfinite(values))[0, 0]
            raise InputError(f"{place}, step {step}: the {name} {values[step]} is not finite.")
    if len(episode.obs) != len(episode) + 1:
        raise InputError(f"{place} lacks its final observation. Give one more observation than actions.")
    return episode


def _listed(source: Any, place: str) -> list[Any]:
    source = getattr(source, "data_loader", source)
    if isinstance(getattr(source, "sampler", None), Sized) and source.batch_size:
        # A DataLoader's rows, in their order before it shuffles and drops some.
        return [source.collate_fn([source.dataset[row] for row in sorted(set(source.sampler))])]
    if hasattr(source, "acts"):
        return [source if hasattr(source, "terminal") else vars(source)]
    first = source[0] if isinstance(source, tuple) and source else None
    is_pair = isinstance(first, list | np.ndarray) or (isinstance(first, Mapping) and "acts" not in first)
    if is_pair or hasattr(source, "terminations"):
        return [source]
    if not isinstance(source, Iterable) or isinstance(source, str | Mapping | pd.DataFrame):
        raise InputError(f"{place}: expected a list of episodes, not {type(source).__name__}.")
    items, steps = [], 0
    for item in source:
        items.append(item)
        if isinstance(item, Mapping) and (steps := steps + np.size(item.get("dones", 0))) > MAX_BATCHED_STEPS:
            raise InputError(f"{place}: the batches go on past {MAX_BATCHED_STEPS:,} steps. Give each batch once.")
    return items


def _as_episode(given: Any, place: str) -> Episode:
    terminal = True
    if hasattr(given, "terminal"):
        infos = None if isinstance(given, Episode) else getattr(given, "infos", None)
        cut = infos is not None and len(infos) and _is_cut(infos[-1])
        given, terminal = (given.obs, given.acts), given.terminal and not cut
    elif hasattr(given, "terminations"):
        given, terminal = (given.observations, given.actions), any(given.terminations) and not any(given.truncations)
    if not isinstance(given, tuple | list) or len(given) != 2:
        raise InputError(f"{place} is a {type(given).__name__}. Expected a Trajectory or (observations, actions).")
    try:
        obs, acts = as_rows(given[0]), np.asarray(given[1])
        n_obs, n_acts = len(obs), len(acts)
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{place}: observations and actions must be arrays, with a row for each step.") from error
    if not n_acts or n_obs - n_acts not in (0, 1):
        counts = f"{n_obs} observations and {n_acts} actions"
        raise InputError(f"{place} has {counts}. Expected at least one action, and as many observations or one more.")
    return Episode(obs, acts, bool(terminal))


def _is_cut(info: Any) -> bool:
    return bool(info and info.get(_TRUNCATED))


def _joined(batches: list[Mapping[str, Any]], place: str, horizon: int | None) -> list[Episode]:
    """Cut transitions wherever one is done, is marked as truncated, or does not lead to the next."""
    try:
        columns = {
            name: np.concatenate([(as_rows if name.endswith("obs") else np.asarray)(batch[name]) for batch in batches])
            for name in _COLUMNS
            if name in batches[0]
        }
    except (KeyError, ValueError) as error:
        raise InputError(f"{place}: every batch must have the same arrays, with a row for each step.") from error
    if len({len(column) for column in columns.values()}) > 1 or not len(obs := columns["obs"]):
        raise InputError(f"{place}: the transitions' arrays must all have the same number of rows, at least one.")
    unordered = UnorderedError(
        f"{place}: the transitions do not follow one another, or lack acts, next_obs or dones. Give whole episodes, "
        "or their transitions unshuffled."
    )
    unordered.columns = columns
    if not columns.keys() >= set(_COLUMNS[:4]):
        raise unordered
    acts, next_obs, dones = (columns[name] for name in _COLUMNS[1:4])
    cut = np.array([_is_cut(info) for info in columns.get("infos", [None])])
    last, terminal = (dones != 0) | cut, (dones != 0) & ~cut
    # Among a few states, shuffled transitions often follow one another by chance.
    jumps, chance = (
        (next_obs[:-1] != later).any(axis=tuple(range(1, obs.ndim))) & ~last[:-1]
        for later in (obs[1:], np.random.default_rng(0).permutation(obs[1:]))
    )
    if 2 * jumps.sum() > chance.sum() and not any(pd.isna(part).any() for part in by_name(obs).values()):
        raise unordered
    cuts = pairwise([0, *(np.flatnonzero(jumps | last[:-1]) + 1), len(obs)])
    starts = [step for start, end in cuts for step in range(start, end, horizon or len(obs))]
    return [
        Episode(np.concatenate([obs[start:end], next_obs[end - 1 : end]]), acts[start:end], bool(terminal[end - 1]))
        for start, end in pairwise([*starts, len(obs)])
    ]
