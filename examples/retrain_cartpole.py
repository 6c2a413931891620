"""Learn a reward in one of Gymnasium's environments, check it, and train a new policy on it alone.

python examples/retrain_cartpole.py
"""

from functools import partial

import gymnasium as gym
import numpy as np

from mtirl_algos import FastAIRL, demonstrate, retrain

make_env = partial(gym.make, "CartPole-v1", max_episode_steps=200)
demonstrations = demonstrate(make_env(), 10, seed=0, policy=lambda obs: int(obs @ [0.1, 0.3, 3, 1] > 0))

airl = FastAIRL(demonstrations=demonstrations, venv=make_env, rng=np.random.default_rng(0))
check = airl.train(120_000)
print(check)

policy = retrain(airl.reward_test, make_env, 60_000, seed=0)
lengths = [len(episode) for episode in demonstrate(make_env(), 20, seed=1, policy=policy)]
print(f"The new policy balances for {np.mean(lengths):.0f} steps of 200.")
