"""The paper's gridworld experiment, and a harder one on generated layouts."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from mtirl_algos._runtime.atomic import PathLike
from mtirl_algos.evaluation.distances import planned_value
from mtirl_algos.experiments.outputs import claim_outputs, save_outputs
from mtirl_algos.experiments.sweep import Rows, choices, run_sweep, seeded_plans
from mtirl_algos.reporting.curves import plot_curves
from mtirl_algos.tabular import (
    Features,
    LowRankNormal,
    Objective,
    Panel,
    adapt_tasks,
    fit_tasks,
    gather_evidence,
    sample_episodes,
    soft_policy,
)
from mtirl_envs.arrays import FloatArray
from mtirl_envs.gridworld import ObjectGridworld
from mtirl_envs.layouts import generate_layout, parse_layout
from mtirl_envs.mdp import TabularMDP
from mtirl_envs.sampling import sample_tasks

METHODS = ("multitask", "paper", "paper-single", "paper-joint", "ridge")
_STRONG, _WEAK = 10.0, 0.1
_PAPER_SOURCE_EPISODES = 1000
_SIDE, _HORIZON, _SOURCES, _SOURCE_EPISODES, _TARGETS = 10, 40, 30, 50, 8


class Learners:
    """The five methods, with a weight per state. They see dynamics and demonstrations, and never a reward."""

    def __init__(self, mdp: TabularMDP, sources: Sequence[Panel]) -> None:
        self._features, self._sources = Features(mdp), Panel.join(sources)

    def _objective(self, episodes: Panel, kind: str = "feature_matching") -> Objective:
        return Objective([gather_evidence(self._features, episodes, kind)])

    @cached_property
    def _learned_prior(self) -> LowRankNormal:
        return fit_tasks(self._objective(self._sources, "likelihood")).prior

    @cached_property
    def _source_mean(self) -> FloatArray:
        return fit_tasks(self._objective(self._sources), "single", _WEAK).weights.mean(axis=0)

    def reward(self, method: str, target: Panel, rng: np.random.Generator) -> FloatArray:
        if method == "multitask":
            return adapt_tasks(self._objective(target, "likelihood"), self._learned_prior, rng=rng, widen=True).weights[
                0
            ]
        if method == "paper-joint":
            target = Panel.join([self._sources, target])
            target = replace(target, task=np.zeros_like(target.task))
        objective = self._objective(target)
        strength = _STRONG if method in ("paper", "ridge") else _WEAK
        prior = LowRankNormal.of_strength(strength, objective.scales, self._source_mean if method == "paper" else 0)
        return adapt_tasks(objective, prior, "mode").weights[0]


def _demonstrate(mdp: TabularMDP, reward: FloatArray, n_episodes: int, *seed: int) -> Panel:
    return sample_episodes(mdp, soft_policy(mdp, reward), n_episodes, np.random.default_rng(seed))


def _compare(
    learners: Learners, mdp: TabularMDP, reward: FloatArray, target: tuple[int, str], seed: int, plan: dict[str, Any]
) -> Rows:
    """Every row has its own random streams, so it does not depend on which other rows were asked for."""
    rows, oracle = [], planned_value(mdp, reward, reward)
    for size in plan["demos"]:
        episodes = _demonstrate(mdp, reward, size, seed, 1, target[0], size)
        for method in plan["methods"]:
            learned = learners.reward(method, episodes, np.random.default_rng([seed, 2, target[0], size]))
            row = {"method": method, "target": target[1], "demos": size, "seed": seed}
            rows.append({**row, "value": planned_value(mdp, reward, learned), "oracle": oracle})
    return rows


def run_paper_target(layout: Sequence[str], target: str, seed: int, **plan: Any) -> Rows:
    env = ObjectGridworld(layout=layout)
    rewards = {(number, task): env.state_rewards(task) for number, task in enumerate(env.named_tasks)}
    key = next(key for key in rewards if key[1] == target)
    reward = rewards.pop(key)
    sources = [_demonstrate(env.mdp, r, _PAPER_SOURCE_EPISODES, seed, 0, number) for (number, _), r in rewards.items()]
    return _compare(Learners(env.mdp, sources), env.mdp, reward, key, seed, plan)


def run_generated_layout(seed: int, **plan: Any) -> Rows:
    env = ObjectGridworld(layout=generate_layout(_SIDE, seed=seed))
    mdp = TabularMDP(env.mdp.transitions, ~env.walls / np.count_nonzero(~env.walls), _HORIZON)
    sources, targets = (
        [env.state_rewards(task) for task in part] for part in sample_tasks(env, _SOURCES, _TARGETS, seed)
    )
    learners = Learners(
        mdp, [_demonstrate(mdp, r, _SOURCE_EPISODES, seed, 0, number) for number, r in enumerate(sources)]
    )
    return [row for n, r in enumerate(targets) for row in _compare(learners, mdp, r, (n, f"task_{n}"), seed, plan)]


def reproduce_gridworld(
    layout: str | Sequence[str] = "paper",
    methods: Sequence[str] = METHODS,
    demos: Sequence[int] = (1, 2, 5, 10, 20, 50, 100),
    seeds: int = 10,
    first_seed: int = 0,
    out: PathLike | None = None,
    *,
    jobs: int | None = None,
    cluster: str | None = None,
    overwrite: bool = False,
) -> pd.DataFrame:
    """Each of silver, gold and both in turn is the target, after 1,000 demonstrations of each of the other two.

    Args:
        layout: ``"paper"``, ``"small"``, or a list of rows.
        methods: of ``multitask``, ``paper``, ``paper-single``, ``paper-joint`` and ``ridge``.
        demos: the numbers of demonstrations of a target.
        seeds: how many seeds to run.
        first_seed: the first of them.
        out: a folder for ``results.csv`` and the figures. A second call resumes from it.
        jobs: the number of local processes, by default one per core.
        cluster: a Dask scheduler's address, to use in their place.
        overwrite: replace files in `out` that mtirl did not write.

    Returns:
        A row for each run: ``method, target, demos, seed, value, oracle``. The value is the true one, of the
        policy that is optimal for the learned reward.

    Raises:
        InputError: if an argument is unknown or out of range, or `out` holds someone else's files.
    """
    rows = list(parse_layout(layout))
    plans = _plans(methods, demos, seeds, first_seed)
    plans = [{"layout": rows, "target": target, **plan} for plan in plans for target in ObjectGridworld.named_tasks]
    claim_outputs(out, overwrite)
    results = run_sweep(run_paper_target, plans, out, jobs, cluster)
    _save(results, out, overwrite, results)
    return results


def reproduce_transfer(
    methods: Sequence[str] = ("multitask", "paper", "ridge"),
    demos: Sequence[int] = (1, 2, 5),
    seeds: int = 10,
    first_seed: int = 0,
    out: PathLike | None = None,
    *,
    jobs: int | None = None,
    cluster: str | None = None,
    overwrite: bool = False,
) -> pd.DataFrame:
    """Each seed generates a 10 × 10 layout, 30 source tasks with 50 demonstrations each, and 8 held-out targets.

    Episodes last 40 steps and start in any free cell, and so do values. Repeating a demonstrated route is not enough.

    Args:
        methods: of ``multitask``, ``paper``, ``paper-single``, ``paper-joint`` and ``ridge``.
        demos: the numbers of demonstrations of a target.
        seeds: how many seeds to run.
        first_seed: the first of them.
        out: a folder for ``results.csv`` and the figures. A second call resumes from it.
        jobs: the number of local processes, by default one per core.
        cluster: a Dask scheduler's address, to use in their place.
        overwrite: replace files in `out` that mtirl did not write.

    Returns:
        A row for each run: ``method, target, demos, seed, value, oracle, regret``.

    Raises:
        InputError: if an argument is unknown or out of range, or `out` holds someone else's files.
    """
    claim_outputs(out, overwrite)
    results = run_sweep(run_generated_layout, _plans(methods, demos, seeds, first_seed), out, jobs, cluster)
    results["regret"] = results["oracle"] - results["value"]
    by_seed = results.groupby(["method", "demos", "seed"], sort=False)[["value", "oracle"]].mean().reset_index()
    _save(results, out, overwrite, by_seed.assign(target="held-out tasks"))
    return results


def _plans(methods: Sequence[str], demos: Sequence[int], seeds: int, first_seed: int) -> list[dict[str, Any]]:
    return [{**plan, "methods": choices("method", methods, METHODS)} for plan in seeded_plans(demos, seeds, first_seed)]


def _save(results: pd.DataFrame, out: PathLike | None, overwrite: bool, curves: pd.DataFrame) -> None:
    if out is not None:
        save_outputs(out, overwrite, results, {"figure.png": plot_curves(curves, "value", ["target"], "oracle")})
