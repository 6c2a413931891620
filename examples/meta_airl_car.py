"""Meta-AIRL on the variable car: learn from both colours, then adapt to one new demonstration.

python examples/meta_airl_car.py [--method shared|reptile] [--steps N] [--out DIR]
"""

import argparse
from functools import partial

import gymnasium as gym
import numpy as np
from stable_baselines3.common.evaluation import evaluate_policy

from mtirl_algos import ArrayVecEnv, ReptileAIRL, SharedAIRL, demonstrate

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--method", choices=["shared", "reptile"], default="shared")
parser.add_argument("--steps", type=int, default=400_000, help="for meta-training, both tasks together")
parser.add_argument("--out", default="results/blue_car")
args = parser.parse_args()

envs = {task: partial(gym.make, "mtirl/TwoFlagCarVariable-v0", task=task) for task in ["red", "blue"]}
demonstrations = {task: demonstrate(make_env(), 32, seed=0) for task, make_env in envs.items()}

trainer_class = SharedAIRL if args.method == "shared" else ReptileAIRL
meta = trainer_class(demonstrations=demonstrations, envs=envs, rng=np.random.default_rng(0))
meta.train(args.steps)

# Reptile passes on only a reward network, so it needs more demonstrations and more steps.
n_demos, adapt_steps = (1, 8192) if args.method == "shared" else (10, args.steps // 2)
airl = meta.adapt(demonstrate(envs["blue"](), n_demos, seed=1), envs["blue"], adapt_steps)

mean_return, _ = evaluate_policy(airl.policy, ArrayVecEnv(envs["blue"](), 100), n_eval_episodes=100, warn=False)
print(f"True return: {mean_return:.1f}, from {n_demos} new demonstration(s) and {adapt_steps:,} steps")
airl.save(args.out)
print(f"Watch it: mtirl render mtirl/TwoFlagCarVariable-v0 --task blue --model {args.out}")
