"""Whether findings can be trusted: covariates' effects, panels, sticky choices, and the discount. See --help."""

import argparse
from itertools import product
from unittest.mock import patch

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import mtirl_algos
from mtirl_algos.tabular import Features, soft_policy
from mtirl_algos.tabular.inference import shared_draws
from mtirl_envs import TabularMDP

N_STATES, N_ACTIONS, N_FEATURES, SPREAD, EFFECT = 12, 3, 4, 0.5, 0.5


def world(rng, discount=0.9):
    transitions = rng.dirichlet(np.full(N_STATES, 0.1), (N_STATES, N_ACTIONS))
    return transitions, rng.standard_normal((N_STATES, N_ACTIONS, N_FEATURES)) * 0.7, discount


def decisions(world, weights, n_episodes, length, rng, stickiness=0.0):
    """With `stickiness`, that share of the choices repeat the last one that was made in the same state."""
    transitions, features, discount = world
    mdp = TabularMDP(transitions, discount=discount)
    policies = np.array([soft_policy(mdp, Features(mdp, features).reward(row)) for row in weights]).cumsum(axis=-1)
    task, episode = np.indices((len(weights), n_episodes)).reshape(2, -1)
    each, state, rows = np.arange(len(task)), rng.integers(N_STATES, size=len(task)), []
    last = np.full((len(task), N_STATES), -1)
    for step in range(length):
        action = (policies[task, state] > rng.random((len(task), 1))).argmax(axis=1)
        action = np.where((rng.random(len(task)) < stickiness) & (last[each, state] >= 0), last[each, state], action)
        last[each, state] = action
        rows.append(pd.DataFrame({"task": task, "episode": episode, "step": step, "state": state, "action": action}))
        state = (transitions.cumsum(axis=-1)[state, action] > rng.random((len(task), 1))).argmax(axis=1)
    return pd.concat(rows, ignore_index=True)


def covers(table, truth):
    return np.mean((table["low"] <= truth) & (truth <= table["high"]))


def effects(n_tasks, n_decisions, seed):
    """Age moves no weight. The group moves the first two."""
    rng = np.random.default_rng([seed, n_tasks, n_decisions])
    place, mean = world(rng), rng.normal(0, 0.7, N_FEATURES)
    group, effect = np.arange(n_tasks) % 2, EFFECT * np.array([1, -1, 0, 0])
    weights = mean + np.outer(group, effect) + rng.normal(0, SPREAD, (n_tasks, N_FEATURES))
    covariates = pd.DataFrame(
        {"task": range(n_tasks), "age": rng.normal(40, 10, n_tasks), "group": np.array(["a", "b"])[group]}
    )
    table = decisions(place, weights, max(n_decisions // 20, 1), min(n_decisions, 20), rng)
    model = mtirl_algos.fit(table, TabularMDP(place[0], discount=place[2]), place[1], covariates=covariates)
    terms = dict(iter(model.population_table().groupby("term")))
    real = terms["group[b]"][:2]
    return {
        "false effects": 1 - covers(terms["age"], 0),
        "effect's bias": np.mean(real["estimate"] / effect[:2]) - 1,
        "effect covered": covers(real, effect[:2]),
        "mean covered": covers(terms["mean"], mean),
        "sd's bias": np.sqrt(np.mean(terms["sd"]["estimate"] ** 2)) / SPREAD - 1,
        "sd covered": covers(terms["sd"], SPREAD),
    }


def panel(n_tasks, seed):
    """Ten decisions each, fitted by simulation as if the world were large."""
    rng, spreads = np.random.default_rng([seed, n_tasks, 1]), np.array([0, 0.2, 0.5, 1])
    place, mean = world(rng), rng.normal(0, 0.7, N_FEATURES)
    table = decisions(place, rng.normal(mean, spreads, (n_tasks, N_FEATURES)), 1, 10, rng)
    with patch.multiple(shared_draws, _LEAST_COST=0, _LEAST_COST_PER_DECISION=0):
        model = mtirl_algos.fit(table, TabularMDP(place[0], discount=place[2]), place[1])
    terms = dict(iter(model.population_table().groupby("term")))
    return {
        "mean covered": covers(terms["mean"], mean),
        "sd covered": covers(terms["sd"], spreads),
        "sd of 0 covered": covers(terms["sd"][:1], 0),
    }


def sticky(method, stickiness, seed):
    """Under `joint` the subjects are alike."""
    rng = np.random.default_rng(seed)
    place = world(rng)
    weights = rng.normal(0, 0.7, N_FEATURES) + rng.normal(0, SPREAD, (20, N_FEATURES)) * (method != "joint")
    inputs = decisions(place, weights, 5, 60, rng, stickiness), TabularMDP(place[0], discount=place[2]), place[1]
    found = {}
    for errors in ("classical", "robust"):
        table = mtirl_algos.fit(*inputs, method=method, errors=errors).weights_table()
        found[f"{errors} covers"] = np.mean(np.abs(table["weight"] - weights.ravel()) < 1.96 * table["std_error"])
    return found


def discount(n_tasks, n_decisions, seed):
    """A ring on which the reward depends on the state alone, so that how far ahead one looks shows in the choices."""
    rng, states = np.random.default_rng([seed, n_tasks]), np.arange(N_STATES)
    transitions = (
        np.stack([np.eye(N_STATES)[(states + move) % N_STATES] for move in (-1, 0, 1)], axis=1) * 0.9 + 0.1 / N_STATES
    )
    features = rng.standard_normal((N_STATES, 1, N_FEATURES)).repeat(N_ACTIONS, axis=1) * 0.7
    weights = rng.normal(0, 0.7, N_FEATURES) + rng.normal(0, SPREAD, (n_tasks, N_FEATURES))
    table = decisions((transitions, features, 0.8), weights, max(n_decisions // 20, 1), 20, rng)
    found = mtirl_algos.fit(table, TabularMDP(transitions), features, discount="auto").discount_interval
    return {"covered": found.low <= 0.8 <= found.high, "estimate": found.estimate, "width": found.high - found.low}


CASES = {
    "effects": (effects, ["subjects", "decisions each"], list(product((20, 150), (10, 100))), 200),
    "panel": (panel, ["subjects"], [(100,), (1000,)], 100),
    "sticky": (sticky, ["method", "stickiness"], list(product(("joint", "multitask"), (0, 0.6))), 100),
    "discount": (discount, ["subjects", "decisions each"], [(1, 5000), (10, 400), (100, 20)], 60),
}
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("cases", nargs="*", choices=CASES, default=list(CASES))
parser.add_argument("--seeds", type=int, help="by default 200, 100, 100 and 60")
parser.add_argument("--first-seed", type=int, default=0)
options = parser.parse_args()
for run, names, settings, n_seeds in map(CASES.get, options.cases):
    jobs = list(product(settings, range(options.first_seed, options.first_seed + (options.seeds or n_seeds))))
    rows = Parallel(-1)(delayed(run)(*setting, seed) for setting, seed in jobs)
    groups = (
        pd.DataFrame(rows, pd.MultiIndex.from_tuples([setting for setting, _ in jobs], names=names))
        .astype(float)
        .groupby(names)
    )
    print(
        (groups.mean().map("{:.3f}".format) + " ± " + (1.96 * groups.sem()).map("{:.3f}".format)).to_string(),
        flush=True,
    )
