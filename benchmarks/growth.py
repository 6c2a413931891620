"""What ten times the states, rows, episodes, tasks or goals costs, and what input at each stated limit does.

python benchmarks/growth.py tenfold|limits [WORD]     only the rows whose name has WORD

Each case runs in a process of its own. It is `fit` with standard errors, from a table in memory.
"""

import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from populate import random_mdp
from routes import city

import mtirl_algos
from mtirl_algos.tabular import Features
from mtirl_algos.tabular.behaviour import Starts, simulate


def population(states=200, tasks=10, episodes=10, length=50, features=5, covariates=0, horizon=None, **options):
    rng = np.random.default_rng(17)
    mdp, values = random_mdp(states, 3, 2, rng, horizon=horizon), rng.normal(0, features**-0.5, (3 * states, features))
    weights, task = rng.normal(size=features) + rng.normal(0, 0.3, (tasks, features)), np.arange(tasks).repeat(episodes)
    starts, parts = Starts(task, rng.integers(states, size=len(task)), 0 * task, np.full(len(task), length)), []
    for rows, found in simulate(Features(mdp, values), weights, starts, rng):
        own = {"task": found.task[found.episode], "episode": rows[found.episode]}
        parts.append(pd.DataFrame(own | {name: getattr(found, name) for name in ("step", "state", "action")}))
    if covariates:
        options["covariates"] = (
            pd.DataFrame(rng.normal(size=(tasks, covariates))).add_prefix("x").assign(task=range(tasks))
        )
    return {"demonstrations": pd.concat(parts, ignore_index=True), "transitions": mdp, "features": values} | options


def trips(goals):
    return city(30, 10 * goals, goals, 1, 17)[0]


TENFOLD = {
    "states, stationary": lambda times: population(states=2000 * times, tasks=3),
    "states, horizon 20": lambda times: population(states=2000 * times, tasks=3, length=20, horizon=20),
    "rows, in longer episodes": lambda times: population(length=2000 * times),
    "episodes": lambda times: population(episodes=400 * times),
    "tasks": lambda times: population(tasks=100 * times),
    "goals": lambda times: trips(100 * times),
    "rows, with history 2": lambda times: population(states=20, length=300 * times, history=2),
    "rows, with 2 modes": lambda times: population(states=20, length=100 * times, modes=2),
    "episodes, with 3 clusters": lambda times: population(episodes=20 * times, clusters=3),
}
LIMITS = {
    "horizon 100,000": lambda: population(states=6, tasks=3, horizon=100_000),
    "history 20, 20,000 rows": lambda: population(states=3, tasks=1, length=2000, history=20),
    "10 modes": lambda: population(states=20, modes=10),
    "100 clusters": lambda: population(states=20, episodes=20, clusters=100),
    "50 covariates": lambda: population(tasks=200, episodes=4, covariates=50),
}


def measure(make):
    """The seconds of the fit, and the MB that it adds to the process at its peak."""
    mtirl_algos.fit(**population(tasks=3)).weights_table()
    inputs = make()
    Path("/proc/self/clear_refs").write_text("5")  # Linux then forgets the earlier peak
    before, start = _peak(), time.perf_counter()
    model = mtirl_algos.fit(**inputs)
    model.weights_table()
    print(time.perf_counter() - start, _peak() - before, int(model.converged))


def _peak():
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def in_own_process(name, times=0):
    return tuple(map(float, subprocess.check_output([sys.executable, __file__, "case", name, str(times)]).split()))


def main(kind, *words):
    if kind == "case":
        measure(lambda: TENFOLD[words[0]](int(words[1])) if int(words[1]) else LIMITS[words[0]]())
        return
    for name in [name for name in (TENFOLD if kind == "tenfold" else LIMITS) if all(word in name for word in words)]:
        runs = [in_own_process(name, times) for times in ((1, 10) if kind == "tenfold" else (0,))]
        cells = (
            f"{seconds:7.2f} s {memory:6,.0f} MB{'' if done else ', not converged'}" for seconds, memory, done in runs
        )
        print(f"{name:28}", *cells, f"{runs[-1][0] / runs[0][0]:5.1f}× the time" * (kind == "tenfold"), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
