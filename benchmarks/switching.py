"""A demonstrator on the paper's gridworld who switches between wanting silver and wanting gold, about every 25 steps.

Each seed has 200 episodes, and is fitted with `modes="auto"` and the defaults. A mode's regret is the value lost by
planning for its learned reward, as a share of the oracle's. The baseline plans for one reward fitted to everything.

python benchmarks/switching.py [--seeds 10] [--first-seed 200] [--features state|objects]
"""

import argparse
import time

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
from timing import gridworld

import mtirl_algos
from mtirl_algos.tabular import optimal_policy, policy_values, soft_policy
from mtirl_algos.tabular.planning import run_episodes

TASKS, SWITCH, EPISODES = ("silver", "gold"), 0.04, 200


def demonstrations(mdp, rewards, rng):
    """The table, and each decision's true mode."""
    policies = np.array([soft_policy(mdp, reward) for reward in rewards])
    flips = rng.random((EPISODES, mdp.horizon)) < np.append(0.5, np.full(mdp.horizon - 1, SWITCH))
    mode, starts = flips.cumsum(axis=1) % 2, rng.choice(mdp.n_states, EPISODES, p=mdp.start)
    lengths = np.full(EPISODES, mdp.horizon)
    found = run_episodes(mdp, lambda step, live, state: policies[mode[live, step], step, state], starts, lengths, rng)
    table = pd.DataFrame({name: getattr(found, name) for name in ("episode", "step", "state", "action")})
    return table.assign(task="mouse"), mode.ravel()


def run(seed, kind):
    env = gridworld(9)
    mdp, rewards = env.mdp, [env.state_rewards(task) for task in TASKS]
    table, truth = demonstrations(mdp, rewards, np.random.default_rng(seed))
    features, start = env.object_features if kind == "objects" else kind, time.perf_counter()
    model = mtirl_algos.fit(table, mdp, features, modes="auto", seed=seed)
    row = {"seed": seed, "seconds": time.perf_counter() - start, "modes": len(model.tasks)}
    guess = model.modes_table()["probability"].to_numpy().reshape(len(truth), -1).argmax(axis=1)
    counts = pd.crosstab(truth, guess).reindex(columns=range(max(len(model.tasks), 2)), fill_value=0).to_numpy()
    true, found = linear_sum_assignment(-counts)
    row["right"], joint = counts[true, found].sum() / len(truth), mtirl_algos.fit(table, mdp, features).reward()
    for task, reward, mode in zip(TASKS, rewards, found, strict=True):
        oracle = mdp.start @ policy_values(mdp, optimal_policy(mdp, reward), reward)
        row[f"regret_{task}"] = (
            mtirl_algos.regret(mdp, reward, model.reward(model.tasks[mode % len(model.tasks)])) / oracle
        )
        row[f"one_reward_{task}"] = mtirl_algos.regret(mdp, reward, joint) / oracle
    return row


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=200)
    parser.add_argument("--features", default="state")
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    results = pd.DataFrame(run(seed, options.features) for seed in seeds).set_index("seed")
    print(results.round(3).to_string(), results.agg(["mean", "sem", "min", "max"]).round(3).to_string(), sep="\n")
