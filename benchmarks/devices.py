"""FastAIRL on an image task, on the CPU and on a GPU: wall-clock seconds, and the policy's score.

python benchmarks/devices.py [--steps N] [--networks flat cnn] [--on cpu:1 cpu:16 cuda:1]

`--on` takes a device and a number of CPU threads. Scores run from standing still (0) to the demonstrator (1).
"""

import argparse
import time

import gymnasium as gym
import numpy as np
import torch as th
from imitation.rewards.reward_nets import CnnRewardNet
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv

from mtirl_algos import AIRLSettings, FastAIRL, demonstrate

SIDE, GOAL = 64, np.array([0.5, 0.5])


class DrawnPoint(gym.Env):
    """Thirty steps in which to steer a point to the goal. It is seen as a red bar at its x and a blue one at its y."""

    observation_space = gym.spaces.Box(0, 255, (SIDE, SIDE, 3), np.uint8)
    action_space = gym.spaces.Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.steps = self.np_random.uniform(-1, 1, 2), 0
        return self.draw(), {}

    def step(self, action):
        self.position, self.steps = np.clip(self.position + action / 10, -1, 1), self.steps + 1
        return self.draw(), -np.linalg.norm(self.position - GOAL), False, self.steps == 30, {}

    def draw(self):
        image = np.zeros((SIDE, SIDE, 3), np.uint8)
        x, y = np.rint((self.position + 1) / 2 * (SIDE - 3)).astype(int)
        image[:, x : x + 3, 0] = image[y : y + 3, :, 2] = 255
        return image

    def steer(self, _):
        return np.clip(5 * (GOAL - self.position), -1, 1)


def mean_return(env, policy):
    return np.mean([episode.rews.sum() for episode in demonstrate(env, 20, seed=1, policy=policy)])


def run(networks, device, threads, steps):
    env, venv, parts = DrawnPoint(), DummyVecEnv([DrawnPoint] * 64), {}
    if networks == "cnn":
        parts["gen_algo"] = PPO("CnnPolicy", venv, n_steps=64, batch_size=256, n_epochs=4, seed=0, device=device)
        parts["reward_net"] = CnnRewardNet(env.observation_space, env.action_space, use_action=False, hid_channels=[8])
    shown, settings = demonstrate(env, 20, seed=0, policy=env.steer), AIRLSettings(threads=threads)
    trainer = FastAIRL(
        demonstrations=shown, venv=venv, settings=settings, rng=np.random.default_rng(0), device=device, **parts
    )
    start = time.perf_counter()
    trainer.train(steps)
    seconds = time.perf_counter() - start
    still, best = mean_return(env, lambda _: np.zeros(2)), mean_return(env, env.steer)
    return seconds, (mean_return(env, trainer.policy) - still) / (best - still)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=32_768)
    parser.add_argument("--networks", nargs="+", choices=["flat", "cnn"], default=["flat", "cnn"])
    parser.add_argument("--on", nargs="+", default=["cpu:1", "cuda:1"] if th.cuda.is_available() else ["cpu:1"])
    args = parser.parse_args()
    for networks in args.networks:
        for device, threads in (place.split(":") for place in args.on):
            seconds, score = run(networks, device, int(threads), args.steps)
            print(f"{networks}, {device}, {threads} threads: {seconds:.1f} s, score {score:.2f}", flush=True)
