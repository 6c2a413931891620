"""Populations with a few outlying subjects: are they found, do their intervals hold, and do the others still pool?

python benchmarks/outliers.py [FIRST_SEED [SEEDS]]
"""

import sys
from itertools import product

import numpy as np
import pandas as pd

from mtirl_algos.tabular import (
    Features,
    Objective,
    Panel,
    Uncertainty,
    fit_tasks,
    gather_evidence,
    sample_episodes,
    soft_policy,
)
from mtirl_envs import TabularMDP

N_STATES, N_ACTIONS, N_FEATURES, LENGTH = 20, 3, 6, 30
KINDS = {
    "opposite": lambda weights, rng: -weights,
    "unrelated": lambda weights, rng: rng.standard_normal(weights.shape),
    "one weight": lambda weights, rng: weights + 2.5 * np.eye(N_FEATURES)[rng.integers(N_FEATURES, size=len(weights))],
}
SIZES = [(8, 1), (50, 1), (50, 4), (200, 6)]


def run(kind, size, spread, n_episodes, seed):
    (n_tasks, n_odd), rng = size, np.random.default_rng([seed, *size, n_episodes])
    mdp = TabularMDP(rng.dirichlet(np.full(N_STATES, 0.08), (N_STATES, N_ACTIONS)))
    features = Features(mdp, (rng.random((N_STATES, N_FEATURES)) < 0.3) * 1.0)
    truth = rng.normal(0, 0.8, N_FEATURES) + spread * rng.standard_normal((n_tasks, N_FEATURES))
    odd = np.arange(n_tasks) < n_odd * (kind != "none")
    if odd.any():
        truth[odd] = KINDS[kind](truth[odd], rng)
    episodes = [sample_episodes(mdp, soft_policy(mdp, features.reward(w)), n_episodes, rng, LENGTH) for w in truth]
    objective = Objective([gather_evidence(features, Panel.join(episodes))])
    fit, alone = fit_tasks(objective), fit_tasks(objective, "single")
    errors, marked = np.abs(fit.weights - truth), np.isin(np.arange(n_tasks), fit.outliers)
    covered = errors <= 1.96 * Uncertainty(fit).errors.absolute
    row = {"others marked": marked[~odd].mean(), "others covered": covered[~odd].mean()}
    row |= {"others' error": errors[~odd].mean(), "fitted alone": np.abs(alone.weights - truth)[~odd].mean()}
    return row | ({"outliers marked": marked[odd].mean(), "outliers covered": covered[odd].mean()} if odd.any() else {})


def main(first_seed=0, seeds=10):
    cases = product([*KINDS, "none"], SIZES, (0, 0.3), (3, 10), range(first_seed, first_seed + seeds))
    names = ["outliers", "subjects, odd", "spread", "episodes", "seed"]
    results = pd.DataFrame([dict(zip(names, case, strict=True)) | run(*case) for case in cases]).set_index(names)
    for by in (["episodes", "outliers", "subjects, odd", "spread"], ["episodes", "outliers"]):
        print(results.groupby(by).mean().round(3).to_string())
    by_seed = results.groupby(["episodes", "outliers", "seed"])["outliers covered"].mean().groupby(level=[0, 1])
    print(pd.DataFrame({"outliers covered ±": 1.96 * by_seed.sem(), "worst seed": by_seed.min()}).dropna().round(3))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
