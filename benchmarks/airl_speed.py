"""FastAIRL against imitation's AIRL on the fixed car, in CPU seconds on one thread.

python benchmarks/airl_speed.py rate          steps a second, with the same settings and the same array environment
python benchmarks/airl_speed.py solve SEEDS   time to a return of 90, against the set-up in imitation's documentation
"""

import copy
import io
import sys
import tempfile
import time
from contextlib import redirect_stderr, suppress

import numpy as np
import torch as th
from imitation.algorithms.adversarial.airl import AIRL
from imitation.data.types import Trajectory
from imitation.rewards.reward_nets import BasicShapedRewardNet
from imitation.util import logger
from imitation.util.networks import RunningNorm
from imitation.util.util import make_vec_env
from stable_baselines3 import PPO

from mtirl_algos import AIRLSettings, ArrayVecEnv, FastAIRL, demonstrate
from mtirl_algos.experiments.adversarial import FULL_STEPS, policy_return
from mtirl_algos.experiments.car import CASES, car_problem

MAKE_ENV = car_problem("fixed", "left").make_env
REPEATS = 5
GIVE_UP = 100  # seconds


class Stop(Exception):
    pass


def stock(episodes, folder, **arguments):
    demonstrations = [Trajectory(episode.obs, episode.acts, None, episode.terminal) for episode in episodes]
    quiet = logger.configure(folder, [])
    return AIRL(demonstrations=demonstrations, allow_variable_horizon=True, custom_logger=quiet, **arguments)


def fast(episodes, settings, own_networks, seed):
    venv, parts = ArrayVecEnv(MAKE_ENV(), settings.n_envs), {}
    if own_networks:
        shared = {name: getattr(settings, name) for name in ("n_steps", "batch_size", "n_epochs", "learning_rate")}
        parts["gen_algo"] = PPO("MlpPolicy", venv, seed=seed, device="cpu", **shared)
        parts["reward_net"] = BasicShapedRewardNet(
            venv.observation_space, venv.action_space, normalize_input_layer=RunningNorm
        )
    return FastAIRL(demonstrations=episodes, venv=venv, settings=settings, rng=np.random.default_rng(seed), **parts)


def rate(folder):
    episodes = demonstrate(MAKE_ENV(), 100, seed=0)
    recipes = {
        "defaults": ({}, False),
        "128 steps a copy, batches of 512": ({"n_steps": 128, "demo_batch_size": 512}, False),
    }
    recipes["the same, with the libraries' own networks"] = ({"n_steps": 128, "demo_batch_size": 512}, True)
    for name, (changes, own_networks) in recipes.items():
        settings = AIRLSettings(**changes)
        # Stock AIRL has no gradient penalty and no cloning, so it does the same work as this.
        plain = AIRLSettings(**changes, gradient_penalty=0, cloning_updates=0)
        seconds = np.zeros((REPEATS, 3))
        for seed, row in enumerate(seconds):
            twin = fast(episodes, settings, own_networks, seed)
            theirs = stock(
                episodes,
                folder,
                venv=ArrayVecEnv(MAKE_ENV(), settings.n_envs),
                gen_algo=twin.gen_algo,
                reward_net=copy.deepcopy(twin.reward_train.step),
                demo_batch_size=settings.demo_batch_size,
                n_disc_updates_per_round=settings.n_disc_updates_per_round,
                gen_replay_buffer_capacity=settings.gen_replay_buffer_capacity,
                disc_opt_kwargs={"lr": settings.disc_learning_rate},
            )
            trainers = [theirs, *(fast(episodes, each, own_networks, seed) for each in (plain, settings))]
            for column, trainer in enumerate(trainers):
                start = time.process_time()
                with redirect_stderr(io.StringIO()):
                    trainer.train(FULL_STEPS)
                row[column] = time.process_time() - start
        rates = theirs.gen_algo.num_timesteps / np.median(seconds, axis=0)
        print(f"{name}: imitation takes {rates[0]:,.0f} steps a second")
        for column, work in [(1, "the same work"), (2, "with penalty and cloning")]:
            worst, median, best = np.quantile(seconds[:, 0] / seconds[:, column], [0, 0.5, 1])
            print(f"  {work}: {rates[column]:,.0f}, {median:.1f}× ({worst:.1f} to {best:.1f})", flush=True)


def time_to_90(trainer, steps, seed):
    """The seconds of training until a round first ended at 90, or until time ran out."""
    spent, start, best = 0.0, time.process_time(), -np.inf

    def check(_):
        nonlocal spent, start, best
        spent += time.process_time() - start
        best = max(best, policy_return(MAKE_ENV, trainer, seed))
        if best >= 90 or spent > GIVE_UP:
            raise Stop
        start = time.process_time()

    with suppress(Stop), redirect_stderr(io.StringIO()):
        trainer.train(steps, check)
    print(f"  {type(trainer).__name__}: {best:.1f} after {spent:.2f} s and {trainer.gen_algo.num_timesteps:,} steps")
    return spent


def solve(folder, seeds):
    documented = {"ent_coef": 0, "learning_rate": 5e-4, "gamma": 0.95, "clip_range": 0.1, "vf_coef": 0.1, "n_epochs": 5}
    for seed in range(seeds):
        episodes = demonstrate(MAKE_ENV(), 60, seed)
        ours = FastAIRL(demonstrations=episodes, venv=MAKE_ENV, rng=np.random.default_rng(seed))
        venv = make_vec_env(CASES["fixed"], n_envs=8, rng=np.random.default_rng(seed))
        generator = PPO("MlpPolicy", venv, batch_size=64, seed=seed, device="cpu", **documented)
        net = BasicShapedRewardNet(venv.observation_space, venv.action_space, normalize_input_layer=RunningNorm)
        batches = {"demo_batch_size": 2048, "gen_replay_buffer_capacity": 512, "n_disc_updates_per_round": 16}
        theirs = stock(episodes, folder, venv=venv, gen_algo=generator, reward_net=net, **batches)
        print(f"seed {seed}")
        print(f"  {time_to_90(theirs, 2_000_000, seed) / time_to_90(ours, FULL_STEPS, seed):.0f}×", flush=True)


if __name__ == "__main__":
    th.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        {"rate": rate, "solve": solve}[sys.argv[1]](scratch, *map(int, sys.argv[2:]))
