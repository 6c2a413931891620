from dataclasses import astuple
from functools import partial

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from reference import Point, needs_mujoco, steer
from scipy.spatial.distance import cdist

from mtirl_algos import AIRLSettings, ContextAIRL, ContextSettings, ReptileAIRL, reproduce_car
from mtirl_algos.cli import main
from mtirl_algos.experiments import adversarial, few_shot, meta
from mtirl_algos.experiments.families import FAMILIES
from mtirl_algos.experiments.pendulum import TargetPendulum, pendulum_problem
from mtirl_algos.experiments.scoring import Problem, Scorer, acting
from mtirl_algos.experiments.true_reward import true_reward_policy

COLUMNS = ["method", "case", "target", "demos", "seed", "policy_return", "replanned_return", "env_steps"]


@pytest.fixture
def brief(monkeypatch):
    """Leave out most of the cloning, for tests of what the commands write. tests/trainers checks what is learned."""
    settings, context = AIRLSettings(cloning_updates=10, n_epochs=1), ContextSettings(encoder_updates=20)
    monkeypatch.setattr(adversarial, "ContextAIRL", partial(ContextAIRL, settings=settings, context=context))
    monkeypatch.setattr(adversarial, "ReptileAIRL", partial(ReptileAIRL, settings=settings))


def reproduce(words, out):
    return CliRunner().invoke(main, ["reproduce", *words.split(), "--jobs", "1", "--out", str(out)])


def test_the_car_command_writes_its_results_which_depend_on_no_other_row_or_worker(tmp_path, brief):
    result = reproduce("car --cases fixed --demos 1 --seeds 1 --first-seed 3 --steps 4096", tmp_path)
    assert result.exit_code == 0 and "replanned_return" in result.output, result.output
    results = pd.read_csv(tmp_path / "results.csv")
    assert list(results) == COLUMNS and set(results["seed"]) == {3}
    assert results["env_steps"].tolist() == [4096] * 6 + [0] * 2
    assert results["method"].tolist() == ["single"] * 2 + ["reptile"] * 2 + ["shared"] * 2 + ["context"] * 2
    assert {path.name for path in tmp_path.glob("*.png")} == {"figure.png", "replanned.png", "rewards.png"}
    apart = reproduce_car(["fixed"], ["shared", "single"], [1], seeds=1, first_seed=3, steps=4096, jobs=2)
    pd.testing.assert_frame_equal(apart, results.iloc[[4, 5, 0, 1]].reset_index(drop=True))


def test_the_few_shot_command_scores_four_held_out_targets(tmp_path, monkeypatch):
    monkeypatch.setattr(few_shot, "SCORED_EPISODES", 10)
    result = reproduce("few-shot --families pendulum --methods single --seeds 1", tmp_path)
    assert result.exit_code == 0, result.output
    results = pd.read_csv(tmp_path / "results.csv")
    assert results["target"].nunique() == 4 and set(results["env_steps"]) == {8192}
    assert results["policy_score"].between(-3, 1.1).all() and results["replanned_score"].isna().all()


def test_the_meta_command_scores_new_goals_and_draws_their_rewards(tmp_path, monkeypatch, brief):
    monkeypatch.setattr(meta, "_EPISODES", 12)
    monkeypatch.setattr(meta, "_REFINING_STEPS", 4096)
    monkeypatch.setitem(FAMILIES, "maze", FAMILIES["maze"]._replace(retraining_steps=4096))
    methods = "--methods context nearest true"
    result = reproduce(f"meta --families maze --splits within {methods} --steps 4096 --targets 2 --refined 1", tmp_path)
    assert result.exit_code == 0 and "moved_score" in result.output, result.output
    runs = pd.read_csv(tmp_path / "results.csv").groupby(["method", "env_steps"])
    assert runs.size().to_dict() == {("context", 0): 2, ("context", 4096): 1, ("nearest", 0): 2, ("true", 0): 1}
    assert runs[list(meta.SCORES)].count().values.tolist() == [[2, 2, 2, 1], [1, 1, 1, 0], [2, 0, 0, 0], [0, 0, 0, 1]]
    assert runs["policy_score"].min()["nearest", 0] > 0.8
    assert {path.name for path in tmp_path.glob("*.png")} == {"figure.png", "maze.png"}


def test_the_baseline_learns_from_the_environments_own_reward():
    assert Scorer(Problem(Point, steer), seed=0)(acting(true_reward_policy(Point, 65_536, seed=0))) > 0.7


@pytest.mark.parametrize("family", ["maze", *(pytest.param(one, marks=needs_mujoco) for one in ("reacher", "cheetah"))])
def test_no_target_is_a_source_and_those_beyond_the_range_are_far_from_all(family):
    gaps = {}
    for split in ("within", "beyond"):
        sources, targets = (list(map(astuple, tasks)) for tasks in FAMILIES[family].draw(split, 200, 20, seed=0))
        gaps[split] = cdist(targets, sources).min(axis=1)
        assert (len(sources), len(targets)) == (200, 20)
    assert 0 < gaps["within"].min() <= gaps["within"].max() < gaps["beyond"].min()


def test_a_score_is_one_for_the_demonstrator_and_about_zero_for_random_actions():
    score, rng = Scorer(FAMILIES["maze"].problem("middle"), seed=0), np.random.default_rng(0)
    assert score(score.problem.expert) == 1 and abs(score(lambda obs: rng.uniform(-1, 1, obs.shape))) < 0.15


@pytest.mark.parametrize(
    "words",
    ["car --cases moving", "car --methods gail", "car --demos 0", "few-shot --steps 5", "few-shot --families variable"]
    + [f"meta {option}" for option in ("--families ant", "--splits apart", "--targets 0", "--steps 5")],
)
def test_a_bad_option_exits_with_2_and_writes_nothing(tmp_path, words):
    assert reproduce(words, tmp_path / "out").exit_code == 2 and not (tmp_path / "out").exists()


def test_the_pendulums_demonstrator_comes_to_rest_at_its_target():
    episodes = pendulum_problem(2.0).demonstrate(5, np.random.default_rng(0))
    np.testing.assert_allclose([episode.obs[-1] for episode in episodes], [[np.cos(2), np.sin(2), 0]] * 5, atol=0.01)


def test_an_upright_target_costs_what_gymnasium_charges_one_step_later():
    ours, theirs, rest = TargetPendulum(0.0), gym.make("Pendulum-v1", g=3.0), np.zeros(1, np.float32)
    ours.reset(seed=0), theirs.reset(seed=0), theirs.step(rest)
    assert ours.step(rest)[1] == pytest.approx(theirs.step(rest)[1], 1e-5)
