"""FastAIRL against imitation's AIRL on the fixed car, in CPU seconds on one thread.

python benchmarks/airl_speed.py rate        steps a second, with the same settings and the same array environment
python benchmarks/airl_speed.py solve SEED  time to a return of 90, against the set-up in imitation's documentation
"""

import copy
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import replace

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
GIVE_UP = 100  # seconds


class Stop(Exception):
    pass


def stock(episodes, folder, **arguments):
    demonstrations = [Trajectory(episode.obs, episode.acts, None, episode.terminal) for episode in episodes]
    quiet = logger.configure(folder, [])
    return AIRL(demonstrations=demonstrations, allow_variable_horizon=True, custom_logger=quiet, **arguments)


def rate(folder):
    episodes = demonstrate(MAKE_ENV(), 100, seed=0)
    # Stock AIRL has no gradient penalty and no cloning, so only the last two rows compare the same work.
    plain = AIRLSettings(gradient_penalty=0, cloning_updates=0)
    recipes = {
        "default settings": AIRLSettings(),
        "no penalty or cloning": plain,
        "the same, with 128 steps a copy and batches of 1,024": replace(plain, n_steps=128, demo_batch_size=1024),
    }
    for name, settings in recipes.items():
        seconds = {"FastAIRL": [], "AIRL": []}
        for seed in range(2):
            ours, twin = (
                FastAIRL(demonstrations=episodes, venv=MAKE_ENV, settings=settings, rng=np.random.default_rng(seed))
                for _ in range(2)
            )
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
            for trainer in (ours, theirs):
                start = time.process_time()
                trainer.train(FULL_STEPS)
                seconds[type(trainer).__name__].append(time.process_time() - start)
        fast, slow = (ours.gen_algo.num_timesteps / np.median(times) for times in seconds.values())
        print(f"{name}: {fast:,.0f} against {slow:,.0f} steps a second, {fast / slow:.1f}×")


def time_to_90(trainer, steps, seed):
    """Print the best return, and the seconds of training until a round first ended at 90 or time ran out."""
    spent, start, best = 0.0, time.process_time(), -np.inf

    def check(_):
        nonlocal spent, start, best
        spent += time.process_time() - start
        best = max(best, policy_return(MAKE_ENV, trainer, seed))
        if best >= 90 or spent > GIVE_UP:
            raise Stop
        start = time.process_time()

    with suppress(Stop):
        trainer.train(steps, check)
    print(f"{type(trainer).__name__}: {best:.1f} after {spent:.2f} s and {trainer.gen_algo.num_timesteps:,} steps")


def solve(folder, seed):
    episodes = demonstrate(MAKE_ENV(), 60, seed)
    time_to_90(FastAIRL(demonstrations=episodes, venv=MAKE_ENV, rng=np.random.default_rng(seed)), FULL_STEPS, seed)
    venv = make_vec_env(CASES["fixed"], n_envs=8, rng=np.random.default_rng(seed))
    documented = {"ent_coef": 0, "learning_rate": 5e-4, "gamma": 0.95, "clip_range": 0.1, "vf_coef": 0.1, "n_epochs": 5}
    theirs = stock(
        episodes,
        folder,
        venv=venv,
        gen_algo=PPO("MlpPolicy", venv, batch_size=64, seed=seed, **documented),
        reward_net=BasicShapedRewardNet(venv.observation_space, venv.action_space, normalize_input_layer=RunningNorm),
        demo_batch_size=2048,
        gen_replay_buffer_capacity=512,
        n_disc_updates_per_round=16,
    )
    time_to_90(theirs, 2_000_000, seed)


if __name__ == "__main__":
    th.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        {"rate": rate, "solve": solve}[sys.argv[1]](scratch, *map(int, sys.argv[2:]))
