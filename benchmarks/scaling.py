"""Large problems: one gradient at a million states, and the command on many states, rows or tasks."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from populate import random_mdp, write_maze, write_population
from timing import MTIRL, best_time, gridworld, run_process

from mtirl_algos.tabular import Features, Objective, gather_evidence, sample_episodes, uniform_policy


def gradient(side):
    """Runs in a process of its own, so that its peak memory is known."""
    grid = gridworld(side)
    mdp, rng = grid.mdp, np.random.default_rng(0)
    objective = Objective([gather_evidence(Features(mdp), sample_episodes(mdp, uniform_policy(mdp), 100, rng))])
    weights, matrix = grid.state_rewards()[None], mdp.transitions
    # An objective remembers its last answer, so each call gets other weights.
    ours = best_time(lambda: objective(weights * rng.uniform(0.9, 1.1)), least=2)
    bare = best_time(lambda: matrix.T @ (matrix @ weights[0])) * mdp.horizon
    print(
        f"one gradient, {mdp.n_states:9,} states: {ours:6.3f} s, {ours / bare:.1f}× its products",
        end="",
        file=sys.stderr,
    )


def few_features(folder):
    rng = np.random.default_rng(0)
    mdp, values = random_mdp(300_000, 3, 2, rng, horizon=50), rng.normal(size=(300_000, 2)).round(3)
    demos, transitions = write_population(folder, mdp, [values @ [0.5, -0.3]], 400, 50, rng)
    pd.DataFrame(values, columns=["food", "effort"]).rename_axis("state").to_csv(features := folder / "features.csv")
    inputs = [demos, "--transitions", transitions, "--features", features]
    found = run_process(*MTIRL, "fit", *inputs, "--horizon", 50, "--method", "joint", "--out", folder / "few")
    print("mtirl fit, 300,000 states, horizon 50, 2 features: {:5.1f} s, {:,.0f} MB".format(*found))


def main():
    for side in (100, 316, 1000):
        print(f", {run_process(sys.executable, __file__, side)[1]:,.0f} MB", file=sys.stderr)
    with tempfile.TemporaryDirectory() as scratch:
        few_features(Path(scratch))
        for side in (32, 100, 316):
            grid, rng = gridworld(side, horizon=30), np.random.default_rng(0)
            rewards = [grid.state_rewards(task) for task in ("silver", "gold")]
            demos, transitions = write_population(Path(scratch), grid.mdp, rewards, 100, 30, rng)
            command = ["fit", demos, "--transitions", transitions, "--horizon", 30, "--folds", 0, "--out", scratch]
            print("mtirl fit, {:7,} states: {:5.1f} s, {:,.0f} MB".format(side**2, *run_process(*MTIRL, *command)))
        for tasks, rows in [(100, 100_000), (1000, 100_000), (100, 1_000_000), (1000, 1_000_000)]:
            demos, transitions = write_maze(Path(scratch), tasks, rows)
            for features in ("state", "state-action"):
                command = [
                    "fit",
                    demos,
                    "--transitions",
                    transitions,
                    "--features",
                    features,
                    "--out",
                    f"{scratch}/out",
                ]
                seconds, memory = run_process(*MTIRL, *command)
                print(f"mtirl fit, {tasks:5,} tasks, {rows:9,} rows, {features:12}: {seconds:5.1f} s, {memory:,.0f} MB")


if __name__ == "__main__":
    gradient(int(sys.argv[1])) if sys.argv[1:] else main()
