import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reference import decisions, log_policy, mtirl, public_data, random_mdp

import mtirl_algos
from mtirl_algos.evaluation import heldout
from mtirl_algos.evaluation.folds import deal
from mtirl_algos.tabular import Panel

MDP = random_mdp(0, discount=0.9, gaps=False)
VALUES = np.random.default_rng(0).normal(0, 0.7, (6, 3, 3))
REWARDS = [VALUES @ weights for weights in np.random.default_rng(1).normal(0, 1.5, (10, 3))]


def test_with_one_long_episode_a_subject_cross_validation_agrees_with_a_test_set():
    model = mtirl_algos.fit(decisions(MDP, REWARDS, 1, 600), MDP, VALUES)
    folds, test = (mtirl_algos.held_out(model, data) for data in (None, decisions(MDP, REWARDS, 1, 600, seed=1)))
    assert folds.overall == pytest.approx(test.overall, abs=0.04)
    assert folds.method == "5-fold cross-validation by block of steps within episodes"


@pytest.mark.parametrize(("n_episodes", "length"), [(20, 100), (60, 30)])
def test_the_one_fold_for_large_data_is_a_fair_sample(monkeypatch, n_episodes, length):
    """Every fifth episode is played at random."""
    naive = decisions(MDP, np.zeros((10, 6)), n_episodes, length).query("episode % 5 == 0")
    demos = pd.concat([naive, decisions(MDP, REWARDS, n_episodes, length).query("episode % 5 > 0")])
    model = mtirl_algos.fit(demos, MDP, VALUES)
    monkeypatch.setattr(heldout, "_MANY_DECISIONS", 0)
    one, five = mtirl_algos.held_out(model), mtirl_algos.held_out(model, folds=5)
    assert one.by_task["decisions"].sum() == len(demos) / 5 and one.method.endswith("one fold")
    assert one.overall["model"] == pytest.approx(five.overall["model"], abs=0.04)


@given(
    st.lists(st.lists(st.integers(1, 40), min_size=1, max_size=8), min_size=1, max_size=5),
    st.integers(2, 6),
)
def test_no_task_with_two_decisions_is_ever_held_out_whole(tasks, n_folds):
    lengths = np.concatenate(tasks)
    task, episode = np.repeat(range(len(tasks)), list(map(len, tasks))), np.repeat(range(len(lengths)), lengths)
    step = np.concatenate([np.arange(length) for length in lengths])
    units, fold, name = deal(Panel(episode, step, 0 * step, 0 * step, task, 0 * task), n_folds)
    assert np.array_equal(units.task[units.episode], task[episode]) and np.array_equal(units.step, step)
    for number, own in enumerate(tasks):
        assert (len(set(fold[units.task == number])) > 1) == (sum(own) > 1)
    assert ("whole" in name) == (1 in map(sum, tasks))


def test_a_differences_standard_error_is_that_of_the_mean_over_episodes():
    model, test = (
        mtirl_algos.fit(decisions(MDP, REWARDS[:1], 5, 20), MDP, VALUES),
        decisions(MDP, REWARDS[:1], 30, 20, 1),
    )
    gaps = np.log(1 / 3) - log_policy(MDP, model.reward())[0, test["state"], test["action"]]
    by_episode = pd.Series(gaps).groupby(test["episode"]).mean()
    scores = mtirl_algos.held_out(model, test)
    assert scores.differences.loc["uniform"].tolist() == pytest.approx([by_episode.mean(), by_episode.sem()])
    assert scores.advice == ""


def test_a_baseline_that_wins_is_named_with_what_to_try(tmp_path):
    demos = decisions(MDP, [np.tile([2, 0, 0], (6, 1))] * 2, 10, 30)
    advice = mtirl_algos.held_out(mtirl_algos.fit(demos, MDP)).advice
    assert "(counts) predicts the held-out decisions better" in advice and "features='state-action'" in advice
    assert (
        "method='single'"
        in mtirl_algos.held_out(mtirl_algos.fit(decisions(MDP, REWARDS, 5, 30), MDP, VALUES, method="joint")).advice
    )


def test_the_mice_are_told_that_counts_beat_the_default(tmp_path):
    data = public_data("maze_mice")
    printed = mtirl("fit", data / "train.csv", "--transitions", data / "transitions.csv", "--out", tmp_path)
    for text in (printed, (tmp_path / "report.html").read_text(encoding="utf-8")):
        assert "(counts) predicts" in text and "--features state-action" in text
