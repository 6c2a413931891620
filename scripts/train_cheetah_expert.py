"""Train the cheetah's expert, one policy for all velocities, and write the weights that ship with mtirl.

It is Stable-Baselines3's PPO on the true reward, with the target velocity added to the observation. It takes about
a quarter of an hour on one core.
"""

import argparse

import gymnasium as gym
import numpy as np
import torch as th
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor, VecNormalize

from mtirl_algos.experts.robots import CHEETAH_VELOCITIES, CHEETAH_WEIGHTS
from mtirl_envs import CheetahVelocity


class Told(gym.Wrapper):
    """Draws a velocity for each episode, and shows it."""

    def __init__(self):
        super().__init__(gym.wrappers.TimeLimit(CheetahVelocity(), 200))
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (18,), np.float32)

    def reset(self, *, seed=None, options=None):
        obs, info = self.env.reset(seed=seed)
        self.velocity = self.np_random.uniform(*CHEETAH_VELOCITIES)
        self.unwrapped.set_task({"velocity": self.velocity})
        return np.append(obs, self.velocity), info

    def step(self, action):
        obs, reward, *rest = self.env.step(action)
        # Without a cost for pitching, PPO often settles for sliding along on its back.
        return np.append(obs, self.velocity), reward - 2 * min(obs[1] ** 2, 1), *rest


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=8_000_000)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--out", default=CHEETAH_WEIGHTS)
options = parser.parse_args()

th.set_num_threads(1)
venv = VecNormalize(VecMonitor(DummyVecEnv(64 * [Told])), clip_obs=np.inf, gamma=0.97)
ppo = PPO(
    "MlpPolicy",
    venv,
    learning_rate=lambda left: 1e-3 * min(1, 2 * left),
    n_steps=128,
    batch_size=1024,
    n_epochs=6,
    gamma=0.97,
    gae_lambda=0.9,
    ent_coef=0.002,
    policy_kwargs={"log_std_init": -0.5},
    seed=options.seed,
    verbose=1,
    device="cpu",
).learn(options.steps, log_interval=50)

layers = [*ppo.policy.mlp_extractor.policy_net[::2], ppo.policy.action_net]
weights = {"mean": venv.obs_rms.mean, "scale": np.sqrt(venv.obs_rms.var)}
for number, layer in enumerate(layers):
    weights |= {f"w{number}": layer.weight.numpy(force=True).T, f"b{number}": layer.bias.numpy(force=True)}
np.savez_compressed(options.out, **{name: array.astype(np.float32) for name, array in weights.items()})
