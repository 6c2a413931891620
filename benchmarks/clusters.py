"""60 unlabelled episodes each of silver and gold: how many clusters are found, and how many episodes land rightly."""

import gymnasium as gym
import pandas as pd

import mtirl_algos

for seed in range(10):
    envs = {task: gym.make("mtirl_envs:mtirl/ObjectGridworld-v0", task=task) for task in ("silver", "gold")}
    demos = {task: mtirl_algos.demonstrate(env, 60, 2 * seed + n) for n, (task, env) in enumerate(envs.items())}
    model = mtirl_algos.fit(demos, envs["gold"], clusters="auto", seed=seed)
    counts = pd.crosstab(model.training.episodes.task, model.memberships.argmax(axis=1))
    print(f"seed {seed}: {len(model.tasks)} clusters, {counts.max(axis=1).sum()} of 120 assigned rightly", flush=True)
