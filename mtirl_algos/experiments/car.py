"""The paper's mountain-car experiment."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from mtirl_algos._runtime.atomic import PathLike
from mtirl_algos.experiments.adversarial import FEW_STEPS, FULL_STEPS, METHODS, learn_targets, plan_jobs
from mtirl_algos.experiments.outputs import CAR_FIGURES, claim_outputs, save_outputs
from mtirl_algos.experiments.scoring import Problem, policy_return, true_return
from mtirl_algos.experiments.sweep import Rows, run_sweep
from mtirl_algos.experts.car import car_expert
from mtirl_algos.experts.runner import EnvFactory, Policy
from mtirl_algos.reporting.curves import plot_curves
from mtirl_algos.trainers.airl.trainer import FastAIRL
from mtirl_envs.car import MAX_SPEED

CASES = {"fixed": "mtirl/TwoFlagCarFixed-v0", "variable": "mtirl/TwoFlagCarVariable-v0"}
_PIXELS = 32


def car_problem(case: str, task: Any) -> Problem:
    make_env = partial(gym.make, CASES[case], task=task)
    return Problem(make_env, car_expert(make_env()))


def replanned(make_env: EnvFactory, trainer: FastAIRL) -> Policy:
    """Value iteration on the learned reward alone, at the discount that it was learned with."""
    return car_expert(make_env(), trainer.reward_test.predict, trainer.gen_algo.gamma)


def replanned_return(make_env: EnvFactory, trainer: FastAIRL, seed: int) -> float:
    return true_return(make_env, replanned(make_env, trainer), seed)


def run_case(case: str, method: str, demos: Sequence[int], seed: int, steps: int) -> Rows:
    """As in the paper, the two named tasks are both the sources and the targets."""
    car: Any = gym.make(CASES[case]).unwrapped
    problems = {task: car_problem(case, task) for task in car.named_tasks}
    target_steps = {"shared": min(steps, FEW_STEPS), "context": 0}.get(method, steps)
    rows = []
    for run, trainer in learn_targets(method, problems, problems, demos, seed, steps, target_steps):
        make_env = problems[run["target"]].make_env
        scores = {
            "policy_return": policy_return(make_env, trainer, seed),
            "replanned_return": replanned_return(make_env, trainer, seed),
            "env_steps": trainer.num_timesteps,
        }
        rows.append({"method": method, "case": case, **run, **scores, "maps": _reward_maps(car, trainer)})
    return rows


def reproduce_car(
    cases: Sequence[str] = tuple(CASES),
    methods: Sequence[str] = METHODS,
    demos: Sequence[int] = (1, 2, 10, 100),
    seeds: int = 4,
    first_seed: int = 0,
    steps: int = FULL_STEPS,
    out: PathLike | None = None,
    *,
    jobs: int | None = None,
    cluster: str | None = None,
    overwrite: bool = False,
) -> pd.DataFrame:
    """Learn each of a case's two tasks from fresh demonstrations, alone or after meta-training on both.

    Args:
        cases: of ``fixed`` and ``variable``.
        methods: of ``single``, ``reptile``, ``shared`` and ``context``, which is not told whose episode is whose.
        demos: the numbers of demonstrations of a target.
        seeds: how many seeds to run.
        first_seed: the first of them.
        steps: environment steps for each source task, and for each target. ``shared`` adapts in 8,192 at most,
            and ``context`` in none.
        out: a folder for ``results.csv`` and the figures. A second call resumes from it.
        jobs: the number of local processes, by default one per core.
        cluster: a Dask scheduler's address, to use in their place.
        overwrite: replace files in `out` that mtirl did not write.

    Returns:
        A row for each run: ``method, case, target, demos, seed, policy_return, replanned_return, env_steps``.

    Raises:
        InputError: if an argument is unknown or out of range, or `out` holds someone else's files.
    """
    plans = plan_jobs("case", cases, CASES, methods, demos, seeds, first_seed, steps)
    claim_outputs(out, overwrite, CAR_FIGURES)
    runs = run_sweep(run_case, plans, out, jobs, cluster)
    results = runs.drop(columns="maps")
    if out is not None:
        figures = [plot_curves(results, score, ["case", "target"]) for score in ("policy_return", "replanned_return")]
        figures.append(_plot_rewards(runs[(runs["seed"] == first_seed) & (runs["demos"] == min(demos))]))
        save_outputs(out, overwrite, results, dict(zip(CAR_FIGURES, figures, strict=True)))
    return results


def _reward_maps(car: Any, trainer: FastAIRL) -> dict[str, Any]:
    """For each arrangement, a step's reward by velocity and position. The edge columns are for resting at a flag."""
    position, velocity = np.meshgrid(np.linspace(0, car.length, _PIXELS), np.linspace(-MAX_SPEED, MAX_SPEED, _PIXELS))
    at_flag = ((position == 0) | (position == car.length)).ravel()
    maps = {}
    for title, red_on_left in ({"red left": True, "red right": False} if car.variable else {"": True}).items():
        fields = car.observation_fields(position.ravel(), velocity.ravel(), red_on_left)
        obs = np.stack(np.broadcast_arrays(*fields), axis=1, dtype=np.float32)
        rewards = trainer.reward_test.predict(obs, np.zeros((len(obs), 1), np.float32), obs, at_flag)
        rewards[at_flag] *= 1 - trainer.gen_algo.gamma
        maps[title] = rewards.reshape(position.shape).astype(float).round(3).tolist()
    return maps


def _plot_rewards(runs: pd.DataFrame) -> Figure:
    groups = runs.groupby("method", sort=False)
    n_columns = sum(map(len, runs["maps"])) // len(groups)
    figure = Figure(figsize=(max(2.3 * n_columns, 7), 2.1 * len(groups) + 0.8), layout="constrained")
    axes = figure.subplots(len(groups), n_columns, sharex=True, sharey=True, squeeze=False)
    for row, (method, group) in zip(axes, groups, strict=True):
        panels = [(run, title, values) for run in group.itertuples() for title, values in run.maps.items()]
        for plot, (run, title, values) in zip(row, panels, strict=True):
            image = plot.imshow(values, origin="lower", extent=(0, 1, -MAX_SPEED, MAX_SPEED), aspect="auto")
            figure.colorbar(image, pad=0.02).ax.tick_params(labelsize=7)
            name = ", ".join(filter(None, [f"goal {run.target}", title]))
            plot.set_title(f"{name}\nreplans to {run.replanned_return:.0f}", fontsize=9)
        row[0].set_ylabel(f"{method}\nvelocity")
    for plot in axes[-1]:
        plot.set_xlabel("position")
    size = runs["demos"].iloc[0]
    figure.suptitle(f"Reward per step, from {size} demonstration{'s' * int(size > 1)}. Edges: resting at that flag.")
    return figure
