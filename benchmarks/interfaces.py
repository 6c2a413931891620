"""Time what users call, on small and large inputs and on shapes unlike the gridworld.

python benchmarks/interfaces.py [WORD]     only the rows whose name has WORD
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
from populate import random_mdp, write_maze
from scipy import sparse
from timing import MTIRL, best_time, gridworld, run_process

import mtirl_algos
from mtirl_algos.model.problem import read_inputs
from mtirl_algos.reporting.report import render_report
from mtirl_algos.reporting.results import summarize_fit
from mtirl_algos.tabular import Uncertainty, sample_episodes, soft_policy

SAMPLE = Path(__file__).parents[1] / "examples" / "data"


def row(name, measure):
    if all(word in name for word in sys.argv[1:]):
        print(f"{name:72}{measure():8.3f} s", flush=True)


def call(function, *arguments, **keywords):
    return lambda: best_time(partial(function, *arguments, **keywords), least=1)


def command(*words, repeats=3, **environment):
    return lambda: min(run_process(*words, **environment)[0] for _ in range(repeats))


def random_fit(states, actions, successors, tasks, episodes, length, n_features=None, **timing):
    rng, pairs = np.random.default_rng(0), states * actions
    mdp = random_mdp(states, actions, successors, rng, **timing)
    features = sparse.eye_array(states) if n_features is None else rng.normal(0, n_features**-0.5, (pairs, n_features))
    weights = rng.normal(size=features.shape[1]) + rng.normal(0, 0.3, (tasks, features.shape[1]))
    demos = {}
    for task, own in enumerate(weights):
        reward = features @ own if n_features is None else (features @ own).reshape(states, actions)
        drawn = sample_episodes(mdp, soft_policy(mdp, reward), episodes, rng, length)
        demos[task] = list(zip(drawn.state.reshape(episodes, -1), drawn.action.reshape(episodes, -1), strict=True))
    return call(mtirl_algos.fit, demos, mdp, "state" if n_features is None else features)()


def commands(scratch):
    sample = [SAMPLE / "demos.csv", "--transitions", SAMPLE / "transitions.csv", "--features", SAMPLE / "features.csv"]
    fit = [*MTIRL, "fit", *sample, "--out", scratch / "model"]
    run_process(*fit)
    row("python -c 'import numpy'", command(sys.executable, "-c", "import numpy", repeats=10))
    row("mtirl --help", command(*MTIRL, "--help", repeats=10))
    row("mtirl fit, the sample, first run (compiles)", command(*fit, repeats=1, NUMBA_CACHE_DIR=str(scratch / "cache")))
    row("mtirl fit, the sample", command(*fit))
    row("mtirl adapt, the sample", command(*MTIRL, "adapt", scratch / "model", SAMPLE / "new.csv", "--out", scratch))
    row("mtirl score, the sample", command(*MTIRL, "score", scratch / "model", SAMPLE / "demos.csv"))
    for name, suffix in [("ObjectGridworld", "csv"), ("TwoFlagCarVariable", "npz")]:
        demos = ["demos", f"mtirl/{name}-v0", "--episodes", 1000, "--out", scratch / f"demos.{suffix}"]
        row(f"mtirl demos, {name}, 1,000 a task", command(*MTIRL, *demos, repeats=1))
        row(f"mtirl render, {name}, GIF", command(*MTIRL, "render", f"mtirl/{name}-v0", "--out", scratch / "a.gif"))


def maze(scratch, tasks, rows):
    files, label = write_maze(scratch, tasks, rows), f"maze, {tasks:,} tasks, {rows:,} rows"
    row(f"{label}: reading", call(read_inputs, *files, "state", None, None, None))
    row(f"{label}: fit, strength 10", call(mtirl_algos.fit, *files, strength=10))
    row(f"{label}: fit, auto", call(mtirl_algos.fit, *files))
    if all(word in label for word in sys.argv[1:]):
        model = mtirl_algos.fit(*files)
        row(f"{label}: standard errors", call(lambda: Uncertainty(model.fit).errors))
        row(f"{label}: cross-validation", call(mtirl_algos.held_out, model))
        row(f"{label}: score", call(model.score, files[0]))
        row(f"{label}: adapt, all tasks anew", call(model.adapt, files[0]))
        model.weights_table()
        row(f"{label}: report", call(render_report, model, None, summarize_fit(model), True))
        row(f"{label}: 3 clusters", call(mtirl_algos.fit, *files, clusters=3))


def grids():
    for side in (9, 32):
        grid, demos, label = gridworld(side), {}, f"{side} × {side} grid"
        for seed, task in enumerate(["silver", "gold"]):
            grid.set_task(task)
            demos[task] = mtirl_algos.demonstrate(grid, 60, seed)
        row(f"{label}: sampling 1,000 episodes", call(mtirl_algos.demonstrate, grid, 1000))
        row(f"{label}: fit, 2 tasks of 60 episodes", call(mtirl_algos.fit, demos, grid))
        row(f"{label}: adapt to one episode", lambda: call(mtirl_algos.fit(demos, grid).adapt, demos["gold"][:1])())  # noqa: B023
        row(f"{label}: clusters auto", call(mtirl_algos.fit, demos, grid, clusters="auto"))
    for name in ("ObjectGridworld", "TwoFlagCarFixed"):
        env = gym.make(f"mtirl/{name}-v0", render_mode="rgb_array")
        env.reset(seed=0)
        row(f"{name}: one frame", call(env.render))


def main():
    with tempfile.TemporaryDirectory() as folder:
        commands(Path(folder))
        maze(Path(folder), 10, 10_000)
        maze(Path(folder), 1000, 1_000_000)
    grids()
    row("fit, long episodes: horizon 2,000, 5 tasks", partial(random_fit, 50, 3, 3, 5, 4, 2000, horizon=2000))
    row("fit, many actions: 50 states, 500 actions, 5 tasks", partial(random_fit, 50, 500, 3, 5, 20, 100))
    row("fit, dense dynamics: 300 states, 5 tasks", partial(random_fit, 300, 4, 900, 5, 20, 100, 20))
    row("fit, dense features: 200 states, 500 features, 10 tasks", partial(random_fit, 200, 4, 3, 10, 20, 100, 500))
    row("fit, many tasks: 20 states, 10,000 tasks of one episode", partial(random_fit, 20, 3, 3, 10_000, 1, 20, 8))
    row("fit, many states: 10,000 states, 2 tasks", partial(random_fit, 10_000, 4, 3, 2, 100, 100, discount=0.99))


if __name__ == "__main__":
    main()
