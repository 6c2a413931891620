"""FastAIRL against imitation's AIRL, in CPU seconds on one thread. Both get the same generator, networks and batches.

python benchmarks/airl_speed.py [REPEATS]
"""

import io
import sys
import time
from contextlib import redirect_stderr
from dataclasses import replace
from functools import partial

import numpy as np
import torch as th
from demonstrators import PROBLEMS
from imitation.algorithms.adversarial.airl import AIRL
from imitation.data.rollout import flatten_trajectories
from imitation.rewards.reward_nets import BasicShapedRewardNet
from imitation.util.networks import RunningNorm
from stable_baselines3 import PPO

from mtirl_algos import AIRLSettings, FastAIRL, quiet_logger
from mtirl_algos.experiments.adversarial import FULL_STEPS
from mtirl_algos.experiments.car import car_problem
from mtirl_algos.trainers.airl.environments import vectorize

CAR = car_problem("fixed", "left")
CARTPOLE = PROBLEMS["CartPole"]


def fast(problem, episodes, settings, seed, own_networks=False):
    venv, parts = vectorize(problem.make_env, settings.n_envs), {}
    if own_networks:
        shared = {name: getattr(settings, name) for name in ("n_steps", "batch_size", "n_epochs", "learning_rate")}
        parts["gen_algo"] = PPO("MlpPolicy", venv, seed=seed, device="cpu", **shared)
        parts["reward_net"] = BasicShapedRewardNet(
            venv.observation_space, venv.action_space, normalize_input_layer=RunningNorm
        )
    return FastAIRL(demonstrations=episodes, venv=venv, settings=settings, rng=np.random.default_rng(seed), **parts)


def stock(twin, seed):
    """imitation's AIRL, on the parts of a FastAIRL that has not been trained."""
    th.manual_seed(seed), np.random.seed(seed), twin.venv.seed(seed)  # noqa: NPY002
    logger, settings = quiet_logger(), twin.settings
    return AIRL(
        demonstrations=flatten_trajectories(twin.episodes),
        venv=twin.venv,
        gen_algo=twin.gen_algo,
        reward_net=twin.discriminator.step,
        demo_batch_size=settings.demo_batch_size,
        n_disc_updates_per_round=settings.n_disc_updates_per_round,
        gen_replay_buffer_capacity=settings.gen_replay_buffer_capacity,
        disc_opt_kwargs={"lr": settings.disc_learning_rate},
        allow_variable_horizon=True,
        custom_logger=logger,
    )


def rate(repeats=5):
    recipes = {
        "car, defaults": (CAR, AIRLSettings(), False),
        "car, the libraries' own networks": (CAR, AIRLSettings(), True),
        "CartPole, defaults": (CARTPOLE, AIRLSettings(), False),
    }
    for name, (problem, settings, own_networks) in recipes.items():
        make = partial(fast, problem, problem.demonstrate(100, np.random.default_rng(0)), own_networks=own_networks)
        # Stock AIRL has no gradient penalty, no cloning and so no explorer, so it does the same work as this.
        plain, seconds = replace(settings, gradient_penalty=0, cloning_updates=0), np.zeros((repeats, 3))
        for seed, row in enumerate(seconds):
            for column, trainer in enumerate([stock(make(plain, seed), seed), make(plain, seed), make(settings, seed)]):
                start = time.process_time()
                with redirect_stderr(io.StringIO()):
                    trainer.train(FULL_STEPS)
                row[column] = time.process_time() - start
        rates = trainer.num_timesteps / np.median(seconds, axis=0)
        print(f"{name}: imitation takes {rates[0]:,.0f} steps a second")
        for column, work in [(1, "the same work"), (2, "with defaults")]:
            worst, median, best = np.quantile(seconds[:, 0] / seconds[:, column], [0, 0.5, 1])
            print(f"  {work}: {rates[column]:,.0f}, {median:.2f}× ({worst:.2f} to {best:.2f})", flush=True)


if __name__ == "__main__":
    th.set_num_threads(1)
    rate(*map(int, sys.argv[1:]))
