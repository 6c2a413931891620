"""A new task from one demonstration, in your own environment: a point that each person steers to a goal of their own.

python examples/meta_airl_own_env.py [--steps N]
"""

import argparse

import gymnasium as gym
import numpy as np

from mtirl_algos import ContextAIRL, demonstrate, retrain


class Point(gym.Env):
    """Any Gymnasium environment will do. The learner never reads its reward, which here only scores the result."""

    observation_space = gym.spaces.Box(-1, 1, (2,))
    action_space = gym.spaces.Box(-1, 1, (2,))

    def __init__(self, goal=(0, 0)):
        self.goal = np.array(goal)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.steps = self.np_random.uniform(-1, 1, 2).astype(np.float32), 0
        return self.position, {}

    def step(self, action):
        self.position = np.clip(self.position + 0.1 * action, -1, 1).astype(np.float32)
        self.steps += 1
        return self.position, -np.linalg.norm(self.position - self.goal), False, self.steps == 50, {}


def demonstrator(goal):
    """It stands in for recordings, which you would give as Episode(observations, actions, terminal=False)."""
    return lambda obs: np.clip(5 * (goal - obs), -1, 1)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=400_000, help="for meta-training, all tasks together")
args = parser.parse_args()

# One episode from each of 100 people. Nobody says what their goals were.
rng = np.random.default_rng(0)
goals = rng.uniform(-0.8, 0.8, (100, 2))
episodes = [demonstrate(Point(), 1, seed, policy=demonstrator(goal))[0] for seed, goal in enumerate(goals)]
meta = ContextAIRL(demonstrations=episodes, env=Point, rng=rng)
meta.train(args.steps)

new_goal = np.array([0.3, 0.6])
task = meta.adapt(demonstrate(Point(), 1, seed=100, policy=demonstrator(new_goal)))
print(f"Novelty of the new demonstration: {task.novelty:.2f}. Above 1, give adapt an environment and steps.")

for name, policy in {
    "The demonstrator": demonstrator(new_goal),
    "The policy from one demonstration": task.policy,
    "A new PPO on the reward from it": retrain(task.reward_test, Point, 100_000, seed=0),
    "Standing still": np.zeros_like,
}.items():
    runs = demonstrate(Point(new_goal), 20, seed=101, policy=policy)
    print(f"{name}: {np.mean([run.rews.sum() for run in runs]):.1f}")
