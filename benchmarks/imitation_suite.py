"""imitation's own AIRL and MCE IRL tests and documentation examples, with our classes in place of its.

pip download --no-deps --no-binary imitation imitation==1.0.1 && tar xzf imitation-1.0.1.tar.gz
python benchmarks/imitation_suite.py imitation-1.0.1

A short controller stands in for the CartPole expert that they would download.
"""

import json
import os
import re
import sys
import textwrap
from pathlib import Path

import matplotlib
import pytest
from imitation.algorithms import mce_irl
from imitation.algorithms.adversarial import airl
from imitation.data import rollout
from imitation.policies import serialize
from imitation.testing import expert_trajectories
from imitation.util.util import make_vec_env

from mtirl_algos import FastAIRL, RegularizedMCEIRL

# The tests that construct one of the two trainers.
SELECTED = "airl-ppo or airl_fail_fast or test_mce_irl_demo or test_mce_irl_reasonable or infinite_horizon"
EXAMPLES = [
    "algorithms/airl.rst",
    "algorithms/mce_irl.rst",
    "tutorials/4_train_airl.ipynb",
    "tutorials/6_train_mce.ipynb",
]


def balance(obs, *_):
    return (obs @ [0.1, 0.3, 3, 1] > 0).astype(int), None


def demonstrations(cache, env_id, count, rng):
    return rollout.generate_trajectories(balance, make_vec_env(env_id, rng=rng), rollout.make_min_episodes(8), rng)


def code_of(page):
    if page.suffix == ".rst":
        return textwrap.dedent(re.search(r":skipif:.*?\n(.*?)\.\. testoutput", page.read_text(), re.DOTALL)[1])
    cells = json.loads(page.read_text())["cells"]
    return "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    matplotlib.use("agg")
    airl.AIRL, mce_irl.MCEIRL = FastAIRL, RegularizedMCEIRL
    serialize.load_policy = lambda *args, **kwargs: balance
    expert_trajectories.lazy_generate_expert_trajectories = demonstrations
    files = ["tests/algorithms/test_adversarial.py", "tests/algorithms/test_mce_irl.py"]
    pytest.main([*files, "-k", SELECTED, "-q", "--tb=line", "--show-capture=no", "-W", "ignore"])
    for name in EXAMPLES:
        print(f"\n{name}", flush=True)
        exec(code_of(Path("docs", name)), {})
