"""Simulated populations: held-out likelihood of the three methods, and how often 95 % intervals cover the truth.

python benchmarks/populations.py [FIRST_SEED [SEEDS]]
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

N_STATES, N_ACTIONS, N_FEATURES, LENGTH = 30, 3, 12, 20
SPREADS = {
    "alike": np.full(N_FEATURES, 0.02),
    "diverse": np.full(N_FEATURES, 0.7),
    "few features": np.where(np.arange(N_FEATURES) < 2, 1.0, 0.02),
}


def run(kind, n_tasks, n_episodes, seed):
    rng = np.random.default_rng([seed, n_tasks, n_episodes])
    mdp = TabularMDP(rng.dirichlet(np.full(N_STATES, 0.05), (N_STATES, N_ACTIONS)), discount=0.9)
    features = Features(mdp, rng.standard_normal((N_STATES, N_ACTIONS, N_FEATURES)) / 2)
    truth = rng.standard_normal(N_FEATURES) * 0.7 + rng.standard_normal((n_tasks, N_FEATURES)) * SPREADS[kind]
    policies = [soft_policy(mdp, features.reward(weights)) for weights in truth]
    train, test = (
        Objective([gather_evidence(features, Panel.join([sample_episodes(mdp, p, n, rng, LENGTH) for p in policies]))])
        for n in (n_episodes, 100)
    )
    fits = {method: fit_tasks(train, method) for method in ("multitask", "single", "joint")}
    row = {method: test(fit.weights)[0].sum() / test.n_decisions.sum() for method, fit in fits.items()}

    fit, unit = fits["multitask"], np.eye(N_FEATURES)
    uncertainty, error = Uncertainty(fit), fit.weights - truth
    tasks = range(min(n_tasks, 10))
    contrasts = {
        "features": [{k: unit[j] - unit[j - 1]} for k in tasks for j in range(N_FEATURES)],
        "tasks": [{k: unit[j], k - 1: -unit[j]} for k in tasks[1:] for j in range(N_FEATURES)],
    }
    scores = {"weights": (error / uncertainty.errors.absolute)[np.isfinite(uncertainty.errors.absolute)]}
    for name, group in contrasts.items():
        pairs = np.array([(sum(error[k] @ c for k, c in one.items()), uncertainty.std_error(one)) for one in group])
        scores[name] = (pairs[:, 0] / pairs[:, 1])[np.isfinite(pairs[:, 1])]
    return row | {f"covers {name}": np.mean(np.abs(z) < 1.96) for name, z in scores.items()}


def main(first_seed=0, seeds=10):
    cases = product(SPREADS, (2, 5, 20, 200), (1, 20), range(first_seed, first_seed + seeds))
    names = ["population", "tasks", "episodes", "seed"]
    results = pd.DataFrame([dict(zip(names, case, strict=True)) | run(*case) for case in cases])
    groups = results.groupby(names[:3], sort=False)
    table = groups.mean().drop(columns="seed")
    better = groups[["single", "joint"]].transform("mean").idxmax(axis=1)
    results["lead"] = results["multitask"] - results["single"].where(better == "single", results["joint"])
    lead = results.groupby(names[:3], sort=False)["lead"]
    print(table.assign(lead=lead.mean(), std_error=lead.sem(), worst=lead.min()).round(4).to_string())
    print(results.groupby("population").mean().filter(like="covers").round(3).to_string())


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
