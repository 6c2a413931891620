"""ContextAIRL at each of its limits: CPU seconds and peak memory, to set it up, train it briefly and adapt.

python benchmarks/context_limits.py [CASE]
"""

import resource
import subprocess
import sys
import time
import warnings
from functools import partial

import gymnasium as gym
import numpy as np
from devices import DrawnPoint

from mtirl_algos import ContextAIRL, ContextSettings, Episode

MAZE = partial(gym.make, "mtirl/PointMaze-v0")
# The environment, the number of episodes, their length, and the context's size.
CASES = {
    "episodes": (MAZE, 20_000, 838, 4),
    "length": (MAZE, 2, 1_000_000, 4),
    "context": (MAZE, 516, 1000, 256),
    "images": (DrawnPoint, 10, 4068, 4),
}


def run(make_env, n_episodes, length, size):
    env, rng = make_env(), np.random.default_rng(0)
    obs, acts = (np.array([space.sample() for _ in range(100)]) for space in (env.observation_space, env.action_space))
    rows = (rng.integers(100, size=length + 1) for _ in range(n_episodes))
    episodes = [Episode(obs[own], acts[own[1:]], False) for own in rows]
    start = time.process_time()
    # The number of updates changes neither the memory nor the work that grows with the data.
    meta = ContextAIRL(
        demonstrations=episodes, env=make_env, context=ContextSettings(size, encoder_updates=30), rng=rng
    )
    meta.train(4096)
    with warnings.catch_warnings(action="ignore"):
        meta.adapt(episodes[0])
    seconds, memory = time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{n_episodes:,} episodes of {length:,} steps, a context of {size}: {seconds:.0f} s, {memory:.1f} GB")


if __name__ == "__main__":
    if sys.argv[1:]:
        run(*CASES[sys.argv[1]])
    else:
        for case in CASES:
            subprocess.run([sys.executable, __file__, case], check=True)
