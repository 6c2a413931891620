"""What the benchmark scripts share."""

import os
import subprocess
import sys
import time

import gymnasium as gym

from mtirl_envs import generate_layout

MTIRL = [sys.executable, "-m", "mtirl_algos"]
_LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
"""


def best_time(function, budget=1.0, least=3):
    """The shortest of as many calls as fit in `budget` seconds, and of at least `least`."""
    times, start = [], time.perf_counter()
    while len(times) < least or time.perf_counter() - start < budget:
        before = time.perf_counter()
        function()
        times.append(time.perf_counter() - before)
    return min(times)


def run_process(*command, **environment):
    """Run a command to its end. Returns its seconds and its peak memory in MB."""
    # A child's peak memory starts at its parent's, so the parent is a small process of its own.
    launcher = [sys.executable, "-S", "-c", _LAUNCHER, *map(str, command)]
    return tuple(map(float, subprocess.check_output(launcher, env=os.environ | environment).split()))


def gridworld(side, **kwargs):
    """The paper's grid for a side of 9, and otherwise a generated one."""
    layout = "paper" if side == 9 else generate_layout(side, seed=side)
    return gym.make("mtirl/ObjectGridworld-v0", layout=layout, **kwargs).unwrapped
