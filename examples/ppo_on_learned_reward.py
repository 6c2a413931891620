"""Learn a reward from demonstrations, then train PPO on that reward alone.

python examples/ppo_on_learned_reward.py [STEPS]
"""

import sys

import gymnasium as gym
import torch
from imitation.rewards.reward_wrapper import RewardVecEnvWrapper
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecMonitor, VecNormalize

from mtirl_algos import ArrayVecEnv, MultiTaskMCEIRL, demonstrate

torch.set_num_threads(1)
env = gym.make("mtirl_envs:mtirl/ObjectGridworld-v0", layout=["@._.S", ".#L#.", "@._.G"], task="gold", horizon=30)
trainer = MultiTaskMCEIRL({"gold": demonstrate(env, 100, seed=0)}, env, features="objects")
learned = trainer.train()["gold"].reward

training = RewardVecEnvWrapper(ArrayVecEnv(env, 32), learned.predict_processed)
ppo = PPO(
    "MlpPolicy",
    VecNormalize(training, norm_obs=False),
    n_steps=60,
    batch_size=480,
    learning_rate=3e-3,
    ent_coef=0.03,
    seed=0,
)
ppo.learn(int(sys.argv[1]) if sys.argv[1:] else 60_000)

earned, _ = evaluate_policy(ppo, VecMonitor(ArrayVecEnv(env, 32)), n_eval_episodes=128)
print(f"PPO's true return: {earned:.1f}")
