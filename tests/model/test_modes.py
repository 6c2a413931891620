"""Rewards that switch within an episode, against a sum over every sequence of modes, and on simulated subjects."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from reference import dense, differences, features_table, log_policy, mtirl, random_mdp, transitions_table
from scipy.special import softmax

from mtirl_algos import fit, held_out, load_model, save_model
from mtirl_envs import TabularMDP
from mtirl_envs.errors import InputError

MDP = random_mdp(0, None, 0.5, n_states=4, gaps=False)
VALUES = np.random.default_rng(0).normal(size=(4, 3, 2))
WEIGHTS = np.array([[2, 0.5], [-2, 0.5]])


def switching(chances, n_episodes, length, seed=0, weights=WEIGHTS):
    """A task for each row of `chances`, which has its chance of switching in each state."""
    rng, rows, moves = np.random.default_rng(seed), [], dense(MDP).cumsum(axis=2)
    policies = [np.exp(log_policy(MDP, VALUES @ row, 60)[0]).cumsum(axis=1) for row in weights]
    for (task, chance), episode in product(enumerate(chances), range(n_episodes)):
        state, mode = rng.integers(4), rng.integers(2)
        for step, draws in enumerate(rng.random((length, 3)) * 0.999999):
            mode ^= draws[0] < chance[state]
            action = policies[mode][state].searchsorted(draws[1])
            rows.append((task, episode, step, state, action, mode))
            state = moves[state, action].searchsorted(draws[2])
    return pd.DataFrame(rows, columns=["task", "episode", "step", "state", "action", "mode"])


CHANCES = np.outer([1, 4] * 4, [0.01, 0.01, 0.01, 0.08])
TABLE = switching(CHANCES, 4, 200)
PEOPLE = pd.DataFrame({"task": range(9), "restless": [0, 1] * 4 + [1]})


@pytest.fixture(scope="module")
def model():
    return fit(TABLE, MDP, VALUES, modes="auto", covariates=PEOPLE)


def chances_of(model, task):
    """Shape (S, 3, 2), from the documented log odds and each state's own part."""
    odds = model.switching.weights.loc[str(task)]
    shared = [[0, odds["mode_1 to mode_2"]], [odds["mode_2 to mode_1"], 0], [0, odds["start to mode_2"]]]
    return softmax(shared + model.switching.features.offset.reshape(-1, 3, 2)[model.switch_places], axis=2)


def test_scores_predictions_and_modes_are_sums_over_all_sequences_of_modes(model):
    episode, moves = TABLE.query("task == 3 and episode == 1 and step < 8"), chances_of(model, 3)
    state, action = episode["state"].to_numpy(), episode["action"].to_numpy()
    policies = np.exp([log_policy(MDP, VALUES @ row)[0] for row in model.fit.weights])
    paths = np.array(list(product(range(2), repeat=8)))
    before = np.column_stack([np.full(len(paths), 2), paths[:, :-1]])
    prior, chosen = moves[state, before, paths].prod(axis=1), policies[paths, state, action]
    likelihoods = np.append(1, prior @ chosen.cumprod(axis=1))
    assert model.score(episode).prod(axis=1).item() == pytest.approx(np.log(likelihoods[-1]), abs=1e-8)
    predicted = model.predict(episode)[["0", "1", "2"]].to_numpy()[range(8), action]
    assert predicted == pytest.approx(likelihoods[1:] / likelihoods[:-1], abs=1e-8)
    second = model.modes_table(episode).query("mode == 'mode_2'")["probability"].to_numpy()
    assert second == pytest.approx(prior * chosen.prod(axis=1) @ paths / likelihoods[-1], abs=1e-8)


def test_the_modes_their_decisions_and_where_and_who_switches_are_found(model):
    order, errors = np.argsort(-model.fit.weights[:, 0]), model.uncertainty.errors.absolute
    assert errors.max() < 0.15
    assert model.converged and (np.abs(model.fit.weights[order] - WEIGHTS) < 3 * errors[order]).all()
    assert (model.memberships[:, order].argmax(axis=1) == TABLE["mode"]).mean() > 0.9
    switches = chances_of(model, 1)[:, [0, 1], [1, 0]].mean(axis=1)
    assert switches[3] == pytest.approx(0.32, abs=0.1) and switches[:3].max() < 0.1
    slopes = model.population_table().query("term == 'restless'")[:2]
    # Most switches are in state 3, where the odds are 0.32 / 0.68 against 0.08 / 0.92.
    assert (slopes["low"] > 0.5).all() and (abs(slopes["estimate"] - 1.69) < 3 * slopes["std_error"]).all()


def test_errors_are_those_of_the_likelihood_with_the_modes_summed_out(model):
    def likelihood(weights):
        return model.counterfactual(weights=weights.reshape(2, 2)).log_likelihoods(model.training).sum()

    hessian = differences(lambda weights: differences(likelihood, weights, 1e-3), model.fit.weights.ravel(), 1e-3)
    assert model.weights_table()["std_error"].tolist() == pytest.approx(np.diag(np.linalg.inv(-hessian)) ** 0.5, 0.03)


def test_one_reward_is_one_mode():
    found = fit(switching(CHANCES[:2], 4, 200, 1, WEIGHTS[[0, 0]]), MDP, VALUES, modes="auto")
    assert list(found.tasks) == ["mode_1"] and found.modes_table()["probability"].tolist() == pytest.approx([1] * 1600)


def test_a_saved_model_simulates_adapts_and_plans_in_other_dynamics(model, tmp_path):
    save_model(model, tmp_path)
    loaded, new = load_model(tmp_path), switching(CHANCES[1:2], 5, 200, 2).assign(task=8)
    pd.testing.assert_frame_equal(loaded.weights_table(), model.weights_table(), rtol=1e-5)
    pd.testing.assert_frame_equal(loaded.population_table(), model.population_table(), rtol=1e-4)
    pd.testing.assert_frame_equal(loaded.modes_table(TABLE), model.modes_table())
    made = loaded.simulate(20, task=1)
    assert loaded.score(made)["log_likelihood"].item() == pytest.approx(
        model.score(TABLE)["log_likelihood"]["1"], abs=0.06
    )
    adapted = loaded.adapt(new)
    assert (adapted.fit.weights == model.fit.weights).all() and loaded.score(new)["new"].all()
    assert chances_of(adapted, 8)[3, 0, 1] == pytest.approx(0.32, abs=0.12)
    assert (scores := held_out(adapted, folds=2).overall)["model"] > scores["single"] + 0.2
    other = TabularMDP(dense(MDP)[:, ::-1], discount=0.5)
    moved = loaded.counterfactual(transitions=other)
    assert moved.policy("mode_2") == pytest.approx(np.exp(log_policy(other, VALUES @ model.fit.weights[1])[0]))
    assert np.isfinite(moved.changes_table("mode_1")["std_error"]).all()


def test_modes_compose_with_history_and_goals():
    table = switching(CHANCES[:2], 60, 25, 3)
    table = table[(table["state"] == 1).groupby([table["task"], table["episode"]]).cumsum() == 0].assign(goal=1)
    costs = np.dstack([VALUES, np.ones((4, 3))])
    found = fit(table, MDP, costs, modes=2, history=1, strength=1)
    chances = found.predict(table)[["0", "1", "2"]].to_numpy()[range(len(table)), table["action"]]
    assert np.log(chances).sum() == pytest.approx(found.score(table).prod(axis=1).sum(), abs=1e-8)
    made = found.simulate(200, length=99)
    assert "1" not in set(made["state"]) and len(made) / 400 == pytest.approx(
        len(table) / table.groupby(["task", "episode"]).ngroups, 0.25
    )


def test_the_command_writes_each_decisions_modes_and_a_report_of_them(tmp_path):
    tables = {
        "demos": TABLE.query("task < 2"),
        "transitions": transitions_table(MDP),
        "features": features_table(VALUES),
    }
    tables["coordinates"] = pd.DataFrame({"state": range(4), "x": [0, 1, 0, 1], "y": [0, 0, 1, 1]})
    for name, table in tables.items():
        table.to_csv(tmp_path / f"{name}.csv", index=False)
    options = [part for name in list(tables)[1:] for part in (f"--{name}", tmp_path / f"{name}.csv")]
    text = mtirl(
        "fit", tmp_path / "demos.csv", *options, "--discount", 0.5, "--modes", 2, "--folds", 2, "--out", tmp_path
    )
    assert "2 modes" in text and "log odds of switching" in text
    modes, report = pd.read_csv(tmp_path / "modes.csv"), (tmp_path / "report.html").read_text()
    assert modes.groupby(["task", "episode", "step"])["probability"].sum().tolist() == pytest.approx([1] * 1600)
    assert "<tr><th>3</th>" in report.partition("Where switches happen")[2].partition("</tr>\n")[0]
    assert report.count('class="map wide"') == 5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"clusters": 2}, "never switch"),
        ({"method": "joint"}, "Modes need a reward each"),
        ({"modes": 0}, "modes, unless"),
    ],
)
def test_what_modes_cannot_do_is_refused_by_name(options, message):
    with pytest.raises(InputError, match=message):
        fit(TABLE, MDP, VALUES, **{"modes": 2} | options)
