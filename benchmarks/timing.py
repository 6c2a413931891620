"""What the benchmark scripts share."""

import os
import subprocess
import sys
import time

import gymnasium as gym

from mtirl_envs import generate_layout

MTIRL = [sys.executable, "-m", "mtirl_algos"]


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
    start = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, env=os.environ | environment)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{command} failed")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def gridworld(side, **kwargs):
    """The paper's grid for a side of 9, and otherwise a generated one."""
    layout = "paper" if side == 9 else generate_layout(side, seed=side)
    return gym.make("mtirl/ObjectGridworld-v0", layout=layout, **kwargs).unwrapped
