"""Save a GIF of the expert in each environment, with the gridworld's reward and policy drawn over it."""

import gymnasium as gym
import numpy as np

from mtirl_algos import grid_expert
from mtirl_algos.evaluation.watch import episode_frames, save_frames
from mtirl_algos.experts.demonstrate import expert_actor

for name, task in [("ObjectGridworld", "silver"), ("TwoFlagCarFixed", "right"), ("TwoFlagCarVariable", "blue")]:
    env = gym.make(f"mtirl_envs:mtirl/{name}-v0", task=task, render_mode="rgb_array")
    if name == "ObjectGridworld":
        env.unwrapped.set_overlay(reward=env.unwrapped.state_rewards(), policy=grid_expert(env, optimal=True))
    expert = expert_actor(env, np.random.default_rng(0), optimal=True)
    save_frames(episode_frames(env, expert, seed=0), f"results/{name}.gif", env.metadata["render_fps"])
    print(f"results/{name}.gif:", *env.unwrapped.caption())
