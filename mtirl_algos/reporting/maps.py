"""The report's maps of rewards and flows: on the states' coordinates, or else on a grid that their numbers show."""

from functools import cache, partial
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from mtirl_algos.model.model import Model
from mtirl_algos.reporting.figures import grid_map, network_map
from mtirl_algos.reporting.grids import grid_cells
from mtirl_algos.tabular import uniform_policy
from mtirl_envs.arrays import FloatArray, IntArray
from mtirl_envs.mdp import TabularMDP

_MAX_MAPS, _MAX_MAP_CELLS, _MAX_LINES = 12, 40_000, 1_000_000


def maps(model: Model, std_errors: bool, simulated: pd.DataFrame | None) -> dict[str, Any]:
    """The template's fields. `simulated` has decisions that the model simulated."""
    if model.problem.coordinates is None:
        return _grid_maps(model, std_errors)
    return _network_maps(model, model.problem.coordinates, simulated)


def _visited(model: Model) -> IntArray | None:
    """Under history, each training decision's state in the unfolded MDP."""
    if not model.problem.history or not model.training:
        return None
    return np.concatenate([episodes.state for _, _, episodes in model.problem.parts(model.training)])


def _rewards(model: Model, task: str, seen: IntArray | None) -> FloatArray:
    """Shape (S, A) or (S, 1). Under history, a state's is the mean over the histories with which it was `seen`."""
    features = model.features_of(task)
    reward = features.reward(model.fit.weights[model.task_number(task)]).reshape(features.mdp.n_states, -1)
    if seen is None:
        return reward
    visits = np.bincount(seen, minlength=len(reward)) + 1e-9 * (np.arange(len(reward)) < features.plain.n_states)
    shares = visits / np.bincount(features.places, visits)[features.places]
    return sparse.csr_array((shares, (features.places, range(len(reward))))) @ reward


def _limit(rewards: list[FloatArray]) -> float:
    """Rare, large penalties would otherwise wash out everything else."""
    everything = np.concatenate([values.ravel() for values in rewards])
    return float(max(np.nanmax(everything), -np.nanquantile(everything, 0.05)))


def _grid_maps(model: Model, std_errors: bool) -> dict[str, Any]:
    pictures: dict[int, tuple[np.ndarray, np.ndarray]] = {}
    grids, visited, room = cache(grid_cells), cache(partial(_visited, model)), _MAX_MAP_CELLS
    for number, task in enumerate(islice(model.tasks, _MAX_MAPS)):
        domain = model.domain_of(task)
        if domain.mdp.n_states > _MAX_MAP_CELLS or (cells := grids(domain)) is None:
            continue
        if (room := room - cells.size) < 0 and pictures:
            break
        rewards = _rewards(model, task, visited())
        reward = np.where(domain.mdp.terminal, rewards[:, 0], (rewards * uniform_policy(domain.mdp)).sum(axis=1))
        values = np.where(cells >= 0, reward[cells], np.nan)
        pictures[number] = values - np.nanmedian(values), cells
    if not pictures:
        return {}
    limit = _limit([values for values, _ in pictures.values()])
    doubt, drawn = limit / 4 if std_errors and model.problem.features.values[0].kind == "state" else None, {}
    for number, (values, cells) in pictures.items():
        dots = np.zeros(cells.shape, dtype=bool)
        if doubt:
            errors = model.uncertainty.errors
            dots = np.minimum(errors.absolute[number], errors.relative[number])[cells] > doubt
        drawn[model.tasks[number]] = grid_map(values, limit, dots)
    return {"maps": drawn, "limit": limit, "doubt": doubt}


def move_lines(mdp: TabularMDP, points: FloatArray) -> tuple[IntArray, FloatArray]:
    """The available pairs, and for each the line (2, 2) from its state to where it most likely leads."""
    pairs = np.flatnonzero(mdp.available)
    moves = mdp.transitions[pairs]
    likeliest = np.lexsort((moves.data, moves.tocoo().row))[moves.indptr[1:] - 1]
    here, there = points[pairs // mdp.n_actions], points[moves.indices[likeliest]]
    return pairs, np.stack([here, np.where(np.isnan(there), here, there)], axis=1)


def _network_maps(model: Model, points: FloatArray, simulated: pd.DataFrame | None) -> dict[str, Any]:
    assert model.training is not None
    episodes, first = model.training.episodes, model.domain_of(model.tasks[0])
    if model.problem.estimated:
        episodes = episodes.decisions(first.covers(episodes))
    taken, lines_of = episodes.state * first.mdp.n_actions + episodes.action, cache(lambda mdp: move_lines(mdp, points))
    layers, seen = {}, _visited(model)
    for number, task in enumerate(islice(model.tasks, np.clip(_MAX_LINES // first.mdp.transitions.nnz, 1, _MAX_MAPS))):
        mdp, rewards = model.domain_of(task).mdp, _rewards(model, task, seen)
        if model.memberships is None:
            shares = episodes.task[episodes.episode] == number
        else:
            shares = model.memberships[slice(None) if model.switching else episodes.episode, number]
        pairs, lines = lines_of(mdp)
        values = rewards[:, 0] if rewards.shape[1] == 1 else rewards.ravel()[pairs]
        layers[task] = (
            lines,
            np.bincount(taken, shares, mdp.available.size)[pairs],
            values - np.median(values),
            rewards.shape[1] == 1,
        )
    limit = _limit([values for _, _, values, _ in layers.values()])
    drawn = {
        task: network_map(points, lines, flows, limit, **{"at_points" if by_state else "on_lines": values})
        for task, (lines, flows, values, by_state) in layers.items()
    }
    sides = {"observed": taken}
    if simulated is not None:
        state, action = (simulated[name].cat.codes.to_numpy(np.int64) for name in ("state", "action"))
        sides["simulated"] = state * first.mdp.n_actions + action
    pairs, lines = lines_of(first.mdp)
    flows = {
        side: network_map(points, lines, np.bincount(made, minlength=first.mdp.available.size)[pairs])
        for side, made in sides.items()
    }
    return {"networks": drawn, "limit": limit, "flows": flows}
