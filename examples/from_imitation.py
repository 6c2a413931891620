"""Switch from imitation's MCEIRL: change the class name and, if you like, add a prior."""

import time
from functools import partial

import numpy as np
import torch
from imitation.algorithms.mce_irl import MCEIRL, TabularPolicy, mce_partition_fh
from imitation.data import rollout
from imitation.rewards.reward_nets import BasicRewardNet
from seals.base_envs import ExposePOMDPStateWrapper
from seals.diagnostics.cliff_world import CliffWorldEnv
from stable_baselines3.common.vec_env import DummyVecEnv

from mtirl_algos import GaussianPrior, RegularizedMCEIRL, quiet_logger

rng = np.random.default_rng(0)
make_env = partial(CliffWorldEnv, height=4, width=7, horizon=40, use_xy_obs=False)
env = make_env()
venv = DummyVecEnv([lambda: ExposePOMDPStateWrapper(make_env())] * 4)
venv.seed(0)
expert = TabularPolicy(env.state_space, env.action_space, mce_partition_fh(env)[2], rng)


def episodes(policy, count):
    return rollout.generate_trajectories(policy, venv, rollout.make_min_episodes(count), rng)


demos = episodes(expert, 20)
print(f"{'expert':18} return {np.mean([demo.rews.sum() for demo in demos]):6.1f}")
for algorithm, extra in [(MCEIRL, {}), (RegularizedMCEIRL, {"prior": GaussianPrior(mean=0, strength=0.1)})]:
    torch.manual_seed(0)
    net = BasicRewardNet(env.observation_space, env.action_space, use_action=False, hid_sizes=[])
    trainer = algorithm(demonstrations=demos, env=env, reward_net=net, rng=rng, custom_logger=quiet_logger(), **extra)
    start = time.perf_counter()
    trainer.train()
    seconds = time.perf_counter() - start
    earned = np.mean([episode.rews.sum() for episode in episodes(trainer.policy, 100)])
    print(f"{algorithm.__name__:18} return {earned:6.1f} after {seconds:.2f} s")
