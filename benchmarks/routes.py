"""Route choice: the Shanghai taxis beside a plain SciPy script, and a generated city.

python benchmarks/routes.py taxis FOLDER     a folder that holds taxi_routes in mtirl's formats
python benchmarks/routes.py city [--side 159] [--trips 10000] [--goals 1000] [--drivers 1] [--seed 0] [--out DIR]
"""

import argparse
import resource
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import optimize, sparse
from scipy.sparse import linalg
from threadpoolctl import threadpool_limits
from timing import best_time

import mtirl_algos
from mtirl_algos.tabular import Features
from mtirl_algos.tabular.behaviour import Starts, simulate
from mtirl_envs import TabularMDP

TRUTH = {"length": -1.2, "link": -0.5, "left": -0.9, "right": -0.6, "uturn": -3.0, "main": 0.3, "lights": -0.3}
TRUTH |= {"toll": -0.8, "narrow": -0.2, "hill": -0.4}


def plain_fit(trips, moves):
    """Recursive logit with one factorisation, as a user would write it. `moves` joins transitions and features."""
    values, size = moves.iloc[:, 4:].to_numpy(), moves[["state", "next_state"]].max().max() + 1
    shown = trips.merge(moves, on=["state", "action"])[moves.columns[4:]].sum().to_numpy()
    origin, goal = trips.groupby("episode")[["state", "goal"]].first().to_numpy().T
    goals, lane = np.unique(goal, return_inverse=True)

    def loss(weights):
        gains = np.exp(values @ weights)
        lu = linalg.splu(
            sparse.eye_array(size, format="csc")
            - sparse.csc_array((gains, (moves["state"], moves["next_state"])), (size, size))
        )
        z = lu.solve(np.eye(size)[:, goals])
        if z.min() < -1e-12:
            return 1e7, -np.ones(len(weights))
        source = np.zeros_like(z)
        np.add.at(source, (origin, lane), 1 / z[origin, lane])
        np.add.at(source, (goal, lane), -1 / z[goal, lane])
        flow = gains * np.vecdot(lu.solve(source, "T")[moves["state"]], z[moves["next_state"]])
        return np.log(z[origin, lane] / z[goal, lane]).sum() - shown @ weights, flow @ values - shown

    start = np.append([-1, -1], np.zeros(values.shape[1] - 2))
    with threadpool_limits(1):
        return optimize.minimize(loss, start, jac=True, method="L-BFGS-B").x


def taxis(folder):
    transitions, features, test = (
        pd.read_csv(folder / name) for name in ("transitions.csv", "features.csv", "test.csv.gz")
    )
    test = test.assign(task="all")
    for size in (100, 1000, 10000):
        trips = pd.read_csv(folder / f"train{size}.csv.gz").assign(task="all")
        model = mtirl_algos.fit(trips, transitions, features, strength=0)
        plain = plain_fit(trips, moves := transitions.merge(features))
        seconds = [
            best_time(lambda: mtirl_algos.fit(trips, transitions, features, strength=0)),  # noqa: B023
            best_time(lambda: mtirl_algos.fit(trips, transitions, features)),  # noqa: B023
            best_time(lambda: plain_fit(trips, moves)),  # noqa: B023
        ]
        print(
            f"{size} trips:", model.fit.weights[0].round(3), f"{abs(plain - model.fit.weights).max():.4f} from SciPy's"
        )
        print(f"  train {model.score(trips).prod(axis=1).sum():.2f}", mtirl_algos.held_out(model, test).overall)
        print("  strength 0 {:.2f} s, defaults {:.2f} s, plain SciPy {:.2f} s".format(*seconds), flush=True)
    turns = pd.get_dummies(features["state"].astype(str) + ":" + features["action"].astype(str), dtype=float)
    start = time.perf_counter()
    model = mtirl_algos.fit(trips, transitions, features.join(turns))
    print(
        f"with a weight for every turn, {time.perf_counter() - start:.1f} s:", mtirl_algos.held_out(model, test).overall
    )


def city(side, n_trips, n_goals, n_drivers, seed):
    """Two-way streets between side × side junctions. A state is a link, and an action the heading of the next."""
    rng, headings = np.random.default_rng(seed), np.array([(1, 0), (0, 1), (-1, 0), (0, -1)])
    tail, heading = np.indices((side, side, 4)).reshape(3, -1).T[:, :2], np.tile(range(4), side**2)
    head = tail + headings[heading]
    inside = ((head >= 0) & (head < side)).all(axis=1)
    link, (tail, head, heading) = (
        np.where(inside, inside.cumsum() - 1, -1),
        (tail[inside], head[inside], heading[inside]),
    )
    state, action = np.nonzero((onward := link.reshape(side, side, 4)[*head.T]) >= 0)
    after, turn, n_links = onward[state, action], (action - heading[state]) % 4, len(head)
    length, main = rng.uniform(0.5, 1.5, n_links), (np.where(heading % 2, *tail.T) % 8 == 0)
    marks = [length * main, *(rng.random(n_links) < share for share in (0.3, 0.05, 0.2)), rng.exponential(0.3, n_links)]
    values = np.column_stack(
        [length[after], after >= 0, turn == 1, turn == 3, turn == 2, *(mark[after] for mark in marks)]
    )
    pairs = pd.DataFrame({"state": state, "action": action})
    mdp = TabularMDP(
        sparse.csr_array((np.ones(len(state)), (state * 4 + action, after)), (4 * n_links, n_links)), goals=True
    )
    table = np.zeros((4 * n_links, len(TRUTH)))
    table[state * 4 + action] = values
    weights = np.array(list(TRUTH.values())) * np.exp(rng.normal(0, 0.2 * (n_drivers > 1), (n_drivers, len(TRUTH))))
    goal = rng.choice(n_links, n_goals, replace=False)[np.arange(n_trips) % n_goals]
    origin, driver = (goal + rng.integers(1, n_links, n_trips)) % n_links, rng.integers(n_drivers, size=n_trips)
    trips, starts = [], Starts(driver, origin, 0 * goal, np.full(n_trips, 100 * side), goal)
    for rows, found in simulate(Features(mdp, table), weights, starts, rng):
        own = {"task": found.task, "episode": rows, "goal": found.goal}
        steps = {name: getattr(found, name) for name in ("step", "state", "action")}
        trips.append(pd.DataFrame({name: column[found.episode] for name, column in own.items()} | steps))
    return {
        "demonstrations": pd.concat(trips, ignore_index=True),
        "transitions": pairs.assign(next_state=after, probability=1),
        "features": pairs.join(pd.DataFrame(values, columns=list(TRUTH))),
        "coordinates": pd.DataFrame(0.7 * head + 0.3 * tail, columns=["x", "y"]).rename_axis("state").reset_index(),
    }, weights


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=["taxis", "city"])
    parser.add_argument("folder", type=Path, nargs="?")
    for name, default in {"side": 159, "trips": 10_000, "goals": 1000, "drivers": 1, "seed": 0}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--out", type=Path, help="also write the city's tables there")
    options = parser.parse_args()
    if options.case == "taxis":
        taxis(options.folder / "taxi_routes")
    else:
        tables, truth = city(options.side, options.trips, options.goals, options.drivers, options.seed)
        for name, table in tables.items() if options.out else ():
            table.to_csv(options.out / f"{name}.csv", index=False)
        print(f"{len(tables['coordinates']):,} links, {len(tables['demonstrations']):,} decisions", flush=True)
        start = time.perf_counter()
        model = mtirl_algos.fit(**tables)
        fitted, errors = time.perf_counter() - start, model.weights_table()
        z = (errors["weight"] - truth.ravel()) / errors["std_error"]
        print(
            f"fit {fitted:.0f} s, with standard errors {time.perf_counter() - start:.0f} s, converged {model.converged}"
        )
        print(f"peak {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:,.0f} MB")
        print(f"{(z.abs() < 1.96).sum()} of {len(z)} intervals cover; worst {z.abs().max():.1f} standard errors off")
