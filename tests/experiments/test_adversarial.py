import re
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from mtirl_algos import load_policy, reproduce_car
from mtirl_algos.cli import main
from mtirl_algos.experiments.pendulum import TargetPendulum, pendulum_problem

EXAMPLES = Path(__file__).parents[2] / "examples"
COLUMNS = ["method", "case", "target", "demos", "seed", "policy_return", "replanned_return", "env_steps"]


def reproduce(words, out):
    return CliRunner().invoke(main, ["reproduce", *words.split(), "--jobs", "1", "--out", str(out)])


def test_the_car_command_writes_its_results_which_depend_on_no_other_row_or_worker(tmp_path):
    result = reproduce("car --cases fixed --demos 1 --seeds 1 --first-seed 3 --steps 4096", tmp_path)
    assert result.exit_code == 0 and "replanned_return" in result.output, result.output
    results = pd.read_csv(tmp_path / "results.csv")
    assert list(results) == COLUMNS and set(results["seed"]) == {3} and set(results["env_steps"]) == {4096}
    assert results["method"].tolist() == ["single"] * 2 + ["reptile"] * 2 + ["shared"] * 2
    assert {path.name for path in tmp_path.glob("*.png")} == {"figure.png", "replanned.png", "rewards.png"}
    apart = reproduce_car(["fixed"], ["shared", "single"], [1], seeds=1, first_seed=3, steps=4096, jobs=2)
    pd.testing.assert_frame_equal(apart, results.iloc[[4, 5, 0, 1]].reset_index(drop=True))


def test_the_few_shot_command_scores_four_held_out_targets(tmp_path):
    result = reproduce("few-shot --families pendulum --methods single --seeds 1", tmp_path)
    assert result.exit_code == 0, result.output
    results = pd.read_csv(tmp_path / "results.csv")
    assert results["target"].nunique() == 4 and set(results["env_steps"]) == {8192}
    assert results["policy_score"].between(-3, 1.1).all() and results["replanned_score"].isna().all()


@pytest.mark.parametrize("words", ["car --cases moving", "car --methods gail", "car --demos 0", "few-shot --steps 5"])
def test_a_bad_option_exits_with_2_and_writes_nothing(tmp_path, words):
    assert reproduce(words, tmp_path / "out").exit_code == 2 and not (tmp_path / "out").exists()


def test_the_pendulums_demonstrator_comes_to_rest_at_its_target():
    episodes = pendulum_problem(2.0).demonstrate(5, np.random.default_rng(0))
    np.testing.assert_allclose([episode.obs[-1] for episode in episodes], [[np.cos(2), np.sin(2), 0]] * 5, atol=0.01)


def test_an_upright_target_costs_what_gymnasium_charges_one_step_later():
    ours, theirs, rest = TargetPendulum(0.0), gym.make("Pendulum-v1", g=3.0), np.zeros(1, np.float32)
    ours.reset(seed=0), theirs.reset(seed=0), theirs.step(rest)
    assert ours.step(rest)[1] == pytest.approx(theirs.step(rest)[1], 1e-5)


def run_example(name, *arguments, folder):
    command = [sys.executable, EXAMPLES / name, *arguments]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout


def test_the_car_example_saves_a_policy(tmp_path):
    assert "True return" in run_example("meta_airl_car.py", "--steps", "16384", folder=tmp_path)
    assert load_policy(tmp_path / "results/blue_car").observation_space.shape == (4,)


def test_the_example_on_an_own_environment_beats_standing_still(tmp_path):
    output = run_example("meta_airl_own_env.py", "--steps", "100000", folder=tmp_path)
    _, learned, still = map(float, re.findall(r"-\d+\.\d", output))
    assert learned > still
