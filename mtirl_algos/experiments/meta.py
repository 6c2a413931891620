"""Tasks that were never seen, from one demonstration: every learner on the maze, the reacher and the cheetah."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import astuple
from itertools import count, product
from math import dist
from typing import Any

import gymnasium as gym
import numpy as np
import pandas as pd

from mtirl_algos._runtime.atomic import PathLike
from mtirl_algos.experiments.adversarial import check_steps, learner
from mtirl_algos.experiments.families import FAMILIES
from mtirl_algos.experiments.outputs import META_FIGURES, claim_outputs, save_outputs
from mtirl_algos.experiments.scoring import Problem, Scorer, acting, stream
from mtirl_algos.experiments.sweep import Rows, choices, run_sweep, seeded_plans
from mtirl_algos.experiments.true_reward import true_reward_policy
from mtirl_algos.experts.maze import maze_expert
from mtirl_algos.experts.runner import Policy
from mtirl_algos.reporting.meta import plot_mazes, plot_scores
from mtirl_algos.trainers.airl.retraining import retrain
from mtirl_envs.errors import check_count
from mtirl_envs.maze import HIGH, LOW

METHODS, SPLITS = ("context", "cloning", "nearest", "single", "reptile", "shared", "true"), ("within", "beyond")
SCORES = ("policy_score", "planned_score", "moved_score", "retrained_score")
_EPISODES, _LABELLED_TASKS, _REFINING_STEPS = 200, 8, 65_536
_PICTURED, _PIXELS = 4, 61


def run_method(family: str, split: str, method: str, demos: Sequence[int], seed: int, steps: int, counts: Any) -> Rows:
    """`counts` are the numbers of targets: in all, that get steps, and that get a new PPO."""
    kind, (n_targets, n_refined, n_retrained) = FAMILIES[family], counts
    # These two need a generator for each task, so they get as many episodes from fewer tasks.
    n_sources = _LABELLED_TASKS if method in ("reptile", "shared") else _EPISODES
    sources, targets = kind.draw(split, n_sources, n_targets, seed)
    n_retrained *= split == "within"
    if method not in ("nearest", "true"):
        problems = {} if method == "single" else dict(zip(map(str, count()), map(kind.problem, sources), strict=False))
        learn = learner(method, problems, _EPISODES // n_sources, seed, steps)
    rows = []
    for (number, task), size in product(enumerate(targets), demos):
        at_once = method in ("context", "cloning", "nearest") or (method == "true" and number < n_retrained)
        refined = method in ("context", "single", "reptile", "shared") and number < n_refined
        for budget in [0] * at_once + [_REFINING_STEPS] * refined:
            score = Scorer(kind.problem(task), seed)
            moved = Scorer(kind.problem(task, barrier="right"), seed) if family == "maze" else score
            new_ppo = moved.problem.make_env, kind.retraining_steps, seed << 32 | number
            found: dict[str, Any] = {}
            if method == "true":
                found["retrained_score"] = moved(acting(true_reward_policy(*new_ppo)))
            elif method == "nearest":
                nearest = min(sources, key=lambda source: dist(astuple(source), astuple(task)))
                found["policy_score"] = score(kind.problem(nearest).expert)
            else:
                episodes = score.problem.demonstrate(size, stream(seed, "target", number, size))
                with warnings.catch_warnings():
                    warnings.filterwarnings("ignore", "The demonstrations are unlike")
                    make_env: Any = score.problem.make_env if budget else None
                    made = learn(episodes, make_env, budget, stream(seed, "learning", number, size))
                found = {"policy_score": score(acting(made.policy)), "novelty": getattr(made, "novelty", None)}
                if method != "cloning" and family == "maze":
                    found |= _replan(made.reward_test.predict, score, moved, task if number < _PICTURED else None)
                if method == "context" and not budget and number < n_retrained:
                    found["retrained_score"] = moved(acting(retrain(made.reward_test, *new_ppo, progress=False)))
            run = {"method": method, "family": family, "split": split, "target": number, "demos": size, "seed": seed}
            rows.append(run | {"env_steps": budget} | found)
    return rows


def _replan(reward: Callable[..., np.ndarray], unmoved: Scorer, moved: Scorer, pictured: Any) -> dict[str, Any]:
    """Score value iteration on a maze's `reward` under both barriers. A `pictured` goal also gets its map and paths."""
    plans: dict[Scorer, Policy] = {one: maze_expert(one.problem.make_env(), reward) for one in (unmoved, moved)}
    found: dict[str, Any] = {"planned_score": unmoved(plans[unmoved]), "moved_score": moved(plans[moved])}
    if pictured:
        ticks = np.linspace(LOW, HIGH, _PIXELS, dtype=np.float32)
        points = np.stack(np.meshgrid(ticks, ticks), axis=-1).reshape(-1, 2)
        values = reward(points, 0 * points, points, np.zeros(len(points), bool)).reshape(_PIXELS, _PIXELS)
        runs = (Problem(one.problem.make_env, plan).demonstrate(1, stream(0, "path")) for one, plan in plans.items())
        parts = {"goal": astuple(pictured), "reward": values, "paths": [episode.obs for (episode,) in runs]}
        found["picture"] = {name: np.array(part, float).round(3).tolist() for name, part in parts.items()}
    return found


def reproduce_meta(
    families: Sequence[str] = tuple(FAMILIES),
    methods: Sequence[str] = METHODS,
    demos: Sequence[int] = (1,),
    seeds: int = 1,
    first_seed: int = 0,
    steps: int = 400_000,
    out: PathLike | None = None,
    *,
    splits: Sequence[str] = ("within",),
    targets: int = 20,
    refined: int = 1,
    retrained: int = 1,
    jobs: int | None = None,
    cluster: str | None = None,
    overwrite: bool = False,
) -> pd.DataFrame:
    """Meta-train on 200 demonstrations, then learn other tasks. Scores run from random (0) to the demonstrator (1).

    Args:
        families: of ``maze``, ``reacher`` and ``cheetah``. The last two need the ``mujoco`` extra.
        methods: of ``context``; ``cloning``, which is its first stage alone; ``nearest``, the expert of the source
            whose true task is nearest; ``single``, ``reptile`` and ``shared``; and ``true``, a PPO on the true reward.
            ``reptile`` and ``shared`` get 25 labelled episodes of each of 8 tasks, and the others one of each of 200.
        demos: the numbers of demonstrations of a target.
        seeds: how many seeds to run.
        first_seed: the first of them.
        steps: environment steps of meta-training, for all sources together.
        out: a folder for ``results.csv`` and the figures. A second call resumes from it.
        splits: ``within``, where sources and targets are drawn from the whole family, and ``beyond``, where they come
            from parts of it that lie far apart.
        targets: how many each seed draws, for the methods that need no steps.
        refined: how many of those are also learned with 65,536 steps.
        retrained: for how many of those within the family a new PPO is trained, on ``context``'s reward and the true.
        jobs: the number of local processes, by default one per core.
        cluster: a Dask scheduler's address, to use in their place.
        overwrite: replace files in `out` that mtirl did not write.

    Returns:
        A row for each run: ``method, family, split, target, demos, seed, env_steps``, then ``policy_score``; in the
        maze ``planned_score`` and ``moved_score``, of value iteration on the reward before and after the barrier
        moves; ``retrained_score``, of the new PPO, in the maze after it moves; and ``novelty``.

    Raises:
        InputError: if an argument is unknown or out of range, or `out` holds someone else's files.
        ImportError: if a family needs the ``mujoco`` extra, and that is not installed.
    """
    counts = [check_count("targets", targets, 1, 1000)]
    counts += [check_count("refined", refined, 0, 1000), check_count("retrained", retrained, 0, 1000)]
    named = [("family", families, FAMILIES), ("split", splits, SPLITS), ("method", methods, METHODS)]
    grid = product(seeded_plans(demos, seeds, first_seed), *(choices(*given) for given in named))
    plans = [
        {"family": family, "split": split, "method": method, "steps": check_steps(steps), "counts": counts, **plan}
        for plan, family, split, method in grid
    ]
    for family in families:
        gym.make(FAMILIES[family].env_id)
    claim_outputs(out, overwrite, META_FIGURES)
    columns = ["method", "family", "split", "target", "demos", "seed", "env_steps", *SCORES, "novelty"]
    runs = run_sweep(run_method, plans, out, jobs, cluster).reindex(columns=[*columns, "picture"])
    results = runs[columns].astype(dict.fromkeys([*SCORES, "novelty"], float))
    if out is not None:
        figures = {META_FIGURES[0]: plot_scores(results)}
        if len(pictured := runs.dropna(subset="picture")):
            keys = ["method", "split", "demos", "seed", "env_steps"]
            figures[META_FIGURES[1]] = plot_mazes(next(iter(pictured.groupby(keys, sort=False)))[1])
        save_outputs(out, overwrite, results, figures)
    return results
