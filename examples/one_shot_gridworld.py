"""Learn that a demonstrator wants silver from one episode, after seeing others who want gold, or both."""

import gymnasium as gym
import numpy as np

import mtirl_algos

env = gym.make("mtirl_envs:mtirl/ObjectGridworld-v0")
grid = env.unwrapped


def demonstrate(task, episodes, seed):
    grid.set_task(task)
    return mtirl_algos.demonstrate(env, episodes, seed)


sources = {"gold": demonstrate("gold", 1000, seed=0), "both": demonstrate("both", 1000, seed=1)}
trainer = mtirl_algos.MultiTaskMCEIRL(demonstrations=sources, env=env, features="state", rng=np.random.default_rng(0))
trainer.train()
fit = trainer.adapt(demonstrate("silver", 1, seed=2))

# The true reward is used only to mark the result.
true_reward = grid.state_rewards("silver")
for name, reward in {"adapted": fit.reward, "copied from gold": trainer.fits["gold"].reward}.items():
    print(f"{name}: regret {mtirl_algos.regret(grid.mdp, true_reward, reward):.2f}")
