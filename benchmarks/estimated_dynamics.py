"""Fits without a transitions file, beside fits with the true one: the error of the weights, and their intervals.

python benchmarks/estimated_dynamics.py [FIRST_SEED [SEEDS]]
"""

import sys
from functools import partial

import numpy as np
import pandas as pd

import mtirl_algos
from mtirl_algos.tabular import sample_episodes, soft_policy
from mtirl_envs import TabularMDP


def machine(rng):
    """It wears by 0 to 2 a step, and is never replaced when new."""
    moves, features, wear = np.zeros((50, 2, 50)), np.zeros((50, 2, 2)), rng.dirichlet([4, 6, 1])
    for state, (step, chance) in ((state, pair) for state in range(50) for pair in enumerate(wear)):
        moves[state, 0, min(state + step, 49)] += chance
        moves[state, 1, step] += chance
    features[:, 0, 0], features[:, 1, 1] = -0.01 * np.arange(50), -1
    return TabularMDP(moves, np.eye(50)[0], discount=0.99), features, [1.0, 8.0]


def grid(rng, slip=0.2, side=8, exit_=False, walls_block=False, inner_walls=0.0):
    moves, steps = np.zeros((side**2, 4, side**2)), np.array([(0, -1), (1, 0), (0, 1), (-1, 0)])
    for state, action in np.ndindex(side**2, 4):
        for turn, chance in ((0, 1 - slip), (1, slip / 2), (3, slip / 2)):
            row, column = np.clip(divmod(state, side) + steps[(action + turn) % 4], 0, side - 1)
            moves[state, action, row * side + column] += chance
        moves[state, action] *= not (walls_block and moves[state, action, state] > 0.5)
    moves[:, 1:][rng.random((side**2, 3)) < inner_walls] = 0
    features = (rng.random((side**2, 3)) < 0.25) * 1.0
    if not exit_:
        return TabularMDP(moves), features, [0.7, -1.5, 0.3]
    moves[-1], features[:, 0] = 0, 1
    features[-1] = 0
    return TabularMDP(moves, discount=1), features, [-1.7, -1, 0.1]


def rooms(rng, size=30):
    """A ring with shortcuts, in which an action names the next room."""
    doors = np.roll(np.eye(size, dtype=bool), 1, axis=1) | (rng.random((size, size)) < 0.03)
    doors = (doors | doors.T) & ~np.eye(size, dtype=bool)
    return TabularMDP(doors[:, :, None] * np.eye(size)), (rng.random((size, 3)) < 0.3) * 1.0, [0.7, -1.5, 0.3]


def stages(rng):
    """Two actions lead to one of two rooms, and two others from there to one of four prizes."""
    moves = np.zeros((7, 4, 7))
    moves[0, :2, 1:3] = [[0.7, 0.3], [0.3, 0.7]]
    moves[1:3, 2:, 3:] = rng.dirichlet(np.full(4, 0.5), (2, 2))
    return TabularMDP(moves, np.eye(7)[0], discount=1), np.eye(7)[:, 3:5], [1.5, -1]


def unstructured(rng, size=20, scale=1):
    moves = np.zeros((size, 3, size))
    for pair in np.ndindex(size, 3):
        moves[(*pair, rng.choice(size, 3, replace=False))] = rng.dirichlet([2, 2, 2])
    return TabularMDP(moves), (rng.random((size, 3)) < 0.3) * 1.0, [scale, -scale, scale / 2]


def risky(rng):
    """Two in five actions may end the episode, each with a chance of its own."""
    mdp, features, _ = unstructured(rng)
    risk = rng.uniform(0, 0.5, (20, 3)) * (rng.random((20, 3)) < 0.4)
    moves = np.zeros((21, 3, 21))
    moves[:20, :, :20], moves[:20, :, 20] = mdp.transitions.toarray().reshape(20, 3, 20) * (1 - risk[..., None]), risk
    features[:, 0] = 1
    return TabularMDP(moves, discount=1), np.vstack([features, np.zeros(3)]), [-1.5, -1, 0.5]


# The world, the number of episodes, their greatest length, and whether the last state is recorded.
CASES = {
    "machine": (machine, 50, 120, False),
    "machine, last states recorded": (machine, 50, 120, True),
    "slippery grid, 600 decisions": (grid, 20, 30, False),
    "slippery grid, 6,000": (grid, 200, 30, False),
    "grid, edges unavailable": (partial(grid, slip=0, walls_block=True), 100, 30, False),
    "maze, 1,500 decisions": (partial(grid, slip=0, inner_walls=0.2), 50, 30, False),
    "maze, 3,000": (partial(grid, slip=0, inner_walls=0.2), 100, 30, False),
    "maze, 6,000": (partial(grid, slip=0, inner_walls=0.2), 200, 30, False),
    "grid with an exit": (partial(grid, exit_=True), 150, 500, True),
    "grid with an unrecorded exit": (partial(grid, exit_=True), 150, 500, False),
    "many risky actions": (risky, 500, 200, True),
    "many risky actions, unrecorded ends": (risky, 500, 200, False),
    "rooms, 600 decisions": (rooms, 30, 20, False),
    "rooms, 6,000": (rooms, 300, 20, False),
    "two stages": (stages, 500, 2, True),
    "unstructured, 300 decisions": (unstructured, 10, 30, False),
    "unstructured, 900": (unstructured, 30, 30, False),
    "unstructured, 900, strong tastes": (partial(unstructured, scale=3), 30, 30, False),
    "unstructured, 9,000, strong tastes": (partial(unstructured, scale=3), 300, 30, False),
    "unstructured, 9,000": (unstructured, 300, 30, False),
}


def run(case, seed):
    (make, n_episodes, length, closed), rng = CASES[case], np.random.default_rng(seed)
    mdp, features, truth = make(rng)
    drawn = sample_episodes(mdp, soft_policy(mdp, features @ truth), n_episodes, rng, length)
    pieces = (np.split(part, np.cumsum(drawn.lengths)[:-1]) for part in (drawn.state, drawn.action))
    demos = [(np.append(s, end) if closed else s, a) for s, a, end in zip(*pieces, drawn.final, strict=True)]
    index = pd.MultiIndex.from_product(map(range, features.shape[:-1]), names=["state", "action"][: features.ndim - 1])
    table, row = pd.DataFrame(features.reshape(len(index), -1), index).add_prefix("f"), {"refused": 0}
    for name, transitions in (("given", mdp), ("estimated", None)):
        try:
            model = mtirl_algos.fit(demos, transitions, table, discount=mdp.discount)
        except ValueError:
            return {"refused": 1}
        errors = model.fit.weights[0] - truth
        row[f"{name}: error"] = np.abs(errors).mean()
        row[f"{name}: covered"] = np.mean(np.abs(errors) <= 1.96 * model.uncertainty.errors.absolute[0])
    return row


def main(first_seed=0, seeds=100):
    runs = [{"case": case} | run(case, seed) for case in CASES for seed in range(first_seed, first_seed + seeds)]
    groups = pd.DataFrame(runs).groupby("case", sort=False)
    table = groups.mean().assign(**{"±": 1.96 * groups["estimated: covered"].sem()})
    print(table.assign(**{"worst error": groups["estimated: error"].max()}).round(3).to_string())


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
