"""FastAIRL's own policy on the gridworld, and with SAC, from random (0) to the demonstrator (1).

python benchmarks/generators.py [FIRST_SEED [SEEDS]]
"""

import sys
from functools import partial

import gymnasium as gym
import pandas as pd
import torch as th
from demonstrators import swing_up
from stable_baselines3 import SAC

from mtirl_algos import FastAIRL, demonstrate
from mtirl_algos.experiments.adversarial import FULL_STEPS
from mtirl_algos.experiments.car import CASES, car_problem
from mtirl_algos.experiments.scoring import Problem, policy_return, random_return, stream, true_return
from mtirl_algos.reporting.curves import summarize
from mtirl_algos.trainers.airl.environments import vectorize


def run(env_id, expert, sac_steps, seed):
    make_env = partial(gym.make, env_id)
    if expert is None:
        # The soft expert's exact expected return on the silver task.
        episodes, high = demonstrate(make_env(), 10, seed), 28.88
    else:
        episodes, high = (
            Problem(make_env, expert).demonstrate(10, stream(seed, "demos")),
            true_return(make_env, expert, seed),
        )
    venv, generator = make_env, None
    if sac_steps:
        venv = vectorize(make_env, 8)
        small = {"net_arch": [64, 64]}
        generator = SAC("MlpPolicy", venv, learning_rate=3e-3, tau=0.05, policy_kwargs=small, seed=seed, device="cpu")
    trainer = FastAIRL(demonstrations=episodes, venv=venv, gen_algo=generator, rng=stream(seed, "learning"))
    trainer.train(sac_steps or FULL_STEPS)
    low, row = random_return(make_env, seed), {"env": env_id + ", SAC" * bool(sac_steps), "seed": seed}
    th.manual_seed(seed)
    sampled = true_return(make_env, lambda obs: trainer.policy.predict(obs)[0], seed)
    returns = {"deterministic": policy_return(make_env, trainer, seed), "sampled": sampled}
    return row | {"random": low, "expert": high} | {name: (r - low) / (high - low) for name, r in returns.items()}


if __name__ == "__main__":
    first, count = [*map(int, sys.argv[1:]), *(0, 5)[len(sys.argv) - 1 :]]
    cases = [
        ("mtirl/ObjectGridworld-v0", None, 0),
        ("Pendulum-v1", swing_up, 40_000),
        (CASES["fixed"], car_problem("fixed", "left").expert, 100_000),
    ]
    results = pd.DataFrame([run(*case, seed) for case in cases for seed in range(first, first + count)])
    print(results.groupby("env", sort=False)[["random", "expert"]].mean().round(1))
    for actions in ("deterministic", "sampled"):
        print(actions, summarize(results, actions, ["env"]).round(3), sep="\n")
