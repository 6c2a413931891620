"""Meta-AIRL on your own environment: a point that each demonstrator steers to a goal of their own.

python examples/meta_airl_own_env.py [--steps N]
"""

import argparse
from functools import partial

import gymnasium as gym
import numpy as np

from mtirl_algos import Episode, SharedAIRL


class Point(gym.Env):
    """Any Gymnasium environment will do. The trainers never read its reward, which here only scores the result."""

    observation_space = gym.spaces.Box(-1, 1, (2,))
    action_space = gym.spaces.Box(-1, 1, (2,))

    def __init__(self, goal):
        self.goal = np.array(goal)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.steps = self.np_random.uniform(-1, 1, 2).astype(np.float32), 0
        return self.position, {}

    def step(self, action):
        self.position = np.clip(self.position + 0.1 * action, -1, 1).astype(np.float32)
        self.steps += 1
        return self.position, -np.linalg.norm(self.position - self.goal), False, self.steps == 50, {}


def run_episode(goal, act, seed):
    env = Point(goal)
    observations, actions, total, truncated = [env.reset(seed=seed)[0]], [], 0, False
    while not truncated:
        actions.append(act(observations[-1]))
        obs, reward, _, truncated, _ = env.step(actions[-1])
        observations.append(obs)
        total += reward
    return Episode(np.array(observations), np.array(actions), terminal=False), total


def steer(goal, obs):
    return np.clip(5 * (goal - obs), -1, 1)


def record(goal, seeds):
    return [run_episode(goal, partial(steer, goal), seed)[0] for seed in seeds]


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=200_000, help="for meta-training, all tasks together")
args = parser.parse_args()

goals = {"north": (0, 0.7), "east": (0.7, 0), "south": (0, -0.7), "west": (-0.7, 0)}
meta = SharedAIRL(
    demonstrations={name: record(goal, range(20)) for name, goal in goals.items()},
    envs={name: partial(Point, goal) for name, goal in goals.items()},
    rng=np.random.default_rng(0),
)
meta.train(args.steps)

new_goal = (0.3, 0.6)
airl = meta.adapt(record(new_goal, [20]), partial(Point, new_goal), args.steps // 2)

for name, act in [
    ("Demonstrator", partial(steer, new_goal)),
    ("Learned from one demonstration", lambda obs: airl.policy.predict(obs, deterministic=True)[0]),
    ("Standing still", np.zeros_like),
]:
    print(f"{name}: {np.mean([run_episode(new_goal, act, seed)[1] for seed in range(100, 120)]):.1f}")
