"""Few-shot learning of tasks that meta-training never saw, with the same small budget for every method."""

from collections.abc import Sequence

import gymnasium as gym
import numpy as np
import pandas as pd

from mtirl_algos._runtime.atomic import PathLike
from mtirl_algos.experiments.adversarial import FEW_STEPS, METHODS, learn_targets, plan_jobs
from mtirl_algos.experiments.car import CASES, car_problem, replanned
from mtirl_algos.experiments.outputs import claim_outputs, save_outputs
from mtirl_algos.experiments.pendulum import pendulum_problem
from mtirl_algos.experiments.scoring import (
    SCORED_EPISODES,
    Problem,
    Scorer,
    acting,
    stream,
)
from mtirl_algos.experiments.sweep import Rows, run_sweep
from mtirl_algos.reporting.curves import plot_curves
from mtirl_envs.sampling import sample_tasks

FAMILIES = ("fixed", "pendulum")
_SOURCES, _TARGETS = 6, 4


def _draw_tasks(family: str, seed: int) -> list[list[Problem]]:
    """Sources and targets. The source pendulums are spread evenly around the circle, and the targets fall anywhere."""
    if family in CASES:
        parts = sample_tasks(gym.make(CASES[family]), _SOURCES, _TARGETS, seed)
        return [[car_problem(family, task) for task in part] for part in parts]
    offset, *targets = stream(seed, "angles").random(1 + _TARGETS)
    turns = [offset + np.arange(_SOURCES) / _SOURCES, targets]
    return [[pendulum_problem(2 * np.pi * turn) for turn in part] for part in turns]


def run_family(family: str, method: str, demos: Sequence[int], seed: int, steps: int) -> Rows:
    sources, targets = (
        {f"{role}_{number}": problem for number, problem in enumerate(part)}
        for role, part in zip(["source", "target"], _draw_tasks(family, seed), strict=True)
    )
    rows = []
    for run, trainer in learn_targets(method, sources, targets, demos, seed, steps, FEW_STEPS):
        problem = targets[run["target"]]
        score = Scorer(problem, seed, SCORED_EPISODES)
        scores = {
            "policy_score": score(acting(trainer.policy)),
            "replanned_score": score(replanned(problem.make_env, trainer)) if family in CASES else np.nan,
            "env_steps": trainer.num_timesteps,
        }
        rows.append({"method": method, "family": family, **run, **scores})
    return rows


def reproduce_few_shot(
    families: Sequence[str] = FAMILIES,
    methods: Sequence[str] = METHODS,
    demos: Sequence[int] = (1,),
    seeds: int = 5,
    first_seed: int = 0,
    steps: int = 150_000,
    out: PathLike | None = None,
    *,
    jobs: int | None = None,
    cluster: str | None = None,
    overwrite: bool = False,
) -> pd.DataFrame:
    """Each seed draws 6 source tasks and 4 other targets, and every method gets 8,192 steps on a target.

    Scores run from a random policy's return (0) to the demonstrator's (1). The pendulum has no planner to replan with.

    Args:
        families: of ``fixed`` and ``pendulum``.
        methods: of ``single``, ``reptile``, ``shared`` and ``context``.
        demos: the numbers of demonstrations of a target.
        seeds: how many seeds to run.
        first_seed: the first of them.
        steps: environment steps for each source task.
        out: a folder for ``results.csv`` and the figures. A second call resumes from it.
        jobs: the number of local processes, by default one per core.
        cluster: a Dask scheduler's address, to use in their place.
        overwrite: replace files in `out` that mtirl did not write.

    Returns:
        A row for each run: ``method, family, target, demos, seed, policy_score, replanned_score, env_steps``.

    Raises:
        InputError: if an argument is unknown or out of range, or `out` holds someone else's files.
    """
    plans = plan_jobs("family", families, FAMILIES, methods, demos, seeds, first_seed, steps)
    claim_outputs(out, overwrite)
    results = run_sweep(run_family, plans, out, jobs, cluster)
    if out is not None:
        by_seed = results.groupby(["family", "method", "demos", "seed"], sort=False)["policy_score"].mean()
        figure = plot_curves(by_seed.reset_index(), "policy_score", ["family"])
        save_outputs(out, overwrite, results, {"figure.png": figure})
    return results
