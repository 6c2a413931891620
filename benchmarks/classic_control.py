"""FastAIRL with default settings on environments other than the car, from random (0) to the demonstrator (1).

python benchmarks/classic_control.py [FIRST_SEED [SEEDS]]
"""

import sys
from functools import partial

import gymnasium as gym
import numpy as np
import pandas as pd
import torch as th

from mtirl_algos import FastAIRL, demonstrate
from mtirl_algos.evaluation.curves import summarize
from mtirl_algos.experiments.adversarial import (
    FULL_STEPS,
    policy_return,
    random_return,
    run_episodes,
    stream,
    true_return,
)


def swing_up(obs):
    """Pump energy into the pendulum until it is near the top, then balance it."""
    cos, sin, speed = obs.T
    energy = speed**2 / 2 + 15 * (cos - 1)
    torque = np.where(cos > 0.85, -10 * np.arctan2(sin, cos) - 2 * speed, np.where(speed >= 0, -energy, energy))
    return np.clip(torque, -2, 2)[:, None].astype(np.float32)


def balance(obs):
    """Push the cart toward where the pole is falling."""
    return (obs @ [0.1, 0.3, 3, 1] > 0).astype(np.int64)


def run(env_id, expert, seed):
    make_env = partial(gym.make, env_id)
    if expert is None:
        # The soft expert's exact expected return on the silver task.
        episodes, high = demonstrate(make_env(), 10, seed), 28.88
    else:
        episodes, high = (
            run_episodes(make_env, expert, 10, stream(seed, "demos"))[0],
            true_return(make_env, expert, seed),
        )
    trainer = FastAIRL(demonstrations=episodes, venv=make_env, rng=stream(seed, "learning"))
    trainer.train(FULL_STEPS)
    low, row = random_return(make_env, seed), {"env": env_id, "seed": seed}
    th.manual_seed(seed)
    sampled = true_return(make_env, lambda obs: trainer.policy.predict(obs)[0], seed)
    returns = {"deterministic": policy_return(make_env, trainer, seed), "sampled": sampled}
    return row | {"random": low, "expert": high} | {name: (r - low) / (high - low) for name, r in returns.items()}


if __name__ == "__main__":
    first, count = [*map(int, sys.argv[1:]), *(0, 5)[len(sys.argv) - 1 :]]
    experts = {"Pendulum-v1": swing_up, "CartPole-v1": balance, "mtirl/ObjectGridworld-v0": None}
    results = pd.DataFrame([run(*pair, seed) for pair in experts.items() for seed in range(first, first + count)])
    print(results.groupby("env", sort=False)[["random", "expert"]].mean().round(1))
    for actions in ("deterministic", "sampled"):
        print(actions, summarize(results, actions, ["env"]).round(3), sep="\n")
