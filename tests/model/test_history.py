"""Choices that depend on the past or on the step, against a recursion over every whole history."""

from functools import cache
from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import decisions, dense, public_data, random_mdp, transitions_table
from scipy.special import logsumexp

from mtirl_algos import fit, held_out, load_model, save_model
from mtirl_envs import TabularMDP
from mtirl_envs.errors import InputError

HORIZON = 5


def enumerated(mdp, reward, table, goal=None):
    """Each decision's log-probability. `reward` takes the step, the whole past, the state and the action."""
    moves = dense(mdp)

    @cache
    def worth(past, state):
        return np.array(
            [
                reward(len(past), past, state, action)
                + sum(chance * value((*past, (state, action)), to) for to, chance in enumerate(row) if chance)
                if row.any()
                else -np.inf
                for action, row in enumerate(moves[state])
            ]
        )

    def value(past, state):
        return 0 if len(past) == HORIZON or mdp.terminal[state] or state == goal else logsumexp(worth(past, state))

    logs = []
    for _, episode in table.groupby(["task", "episode"]):
        steps = tuple(zip(episode["state"], episode["action"], strict=True))
        logs += [worth(steps[:t], state)[action] - value(steps[:t], state) for t, (state, action) in enumerate(steps)]
    return np.array(logs)


def by_name(weights):
    def reward(_, past, state, action):
        said = [f"{one}:{taken}" for one, taken in past]
        names = [f"{state}:{action} after {' '.join(said[first:])}" for first in range(len(said))]
        return sum(weights.get(name, 0) for name in [f"{state}:{action}", *names])

    return reward


def logs_of(model, table):
    chances = model.predict(table)[list(model.domain.actions)].to_numpy()
    logs = np.log(chances[range(len(table)), table["action"]])
    assert model.score(table).prod(axis=1).sum() == pytest.approx(logs.sum(), abs=1e-8)
    return logs


def small(seed, n_episodes=12):
    mdp = random_mdp(seed, HORIZON, n_states=3, n_actions=2, gaps=seed % 2)
    return mdp, decisions(mdp, [np.zeros(3)], n_episodes, HORIZON, seed).drop(columns="after")


@settings(max_examples=6)
@given(st.integers(0, 99), st.integers(1, 4))
def test_planning_over_the_recurring_histories_is_exact_for_all_others_too(seed, length):
    mdp, table = small(seed, 40)
    model = fit(table[table["episode"] < 25], mdp, "state-action", history=length, strength=1)
    model = model.counterfactual(weights=np.random.default_rng(seed).normal(size=len(model.feature_names)))
    assert logs_of(model, table) == pytest.approx(enumerated(mdp, by_name(model.weights.iloc[0]), table), abs=1e-8)


def test_history_composes_with_a_goal():
    mdp, table = small(0, 60)
    table = table[(table["state"] == 2).groupby(table["episode"]).cumsum() == 0].assign(goal=2)
    model = fit(table, mdp, "state-action", history=2, strength=1)
    assert logs_of(model, table) == pytest.approx(enumerated(mdp, by_name(model.weights.iloc[0]), table, 2), abs=1e-8)
    assert "2" not in set(model.simulate(50)["state"])


def conditional_table(**ranges):
    table = pd.DataFrame(product(*map(range, ranges.values())), columns=list(ranges))
    return table.assign(right=table["action"] * (1 + table["state"]))


@pytest.mark.parametrize("first", [0, 1])
def test_features_may_name_the_previous_state_and_action_and_the_step(first):
    mdp, table = small(2)
    features = conditional_table(state=3, action=2, previous_state=3, previous_action=2, step=HORIZON).eval(
        "repeat = action == previous_action\nback = (state == previous_state) * action\nlate = step * action"
    )
    shifted = [part.assign(step=part["step"] + first) for part in (table, features.sample(frac=1, random_state=0))]
    model = fit(shifted[0], mdp, shifted[1], history=1).counterfactual(weights=[0.3, 1, -2, 0.5])

    def reward(step, past, state, action):
        remembered = (past[-1][1] == action) - 2 * (past[-1][0] == state) * action if past else 0
        return 0.3 * action * (1 + state) + remembered + 0.5 * step * action

    assert list(model.feature_names) == ["right", "repeat", "back", "late"]
    assert logs_of(model, shifted[0]) == pytest.approx(enumerated(mdp, reward, table), abs=1e-8)
    assert model.reward(past=[(0, 0), (1, 1)])[3, 1] == pytest.approx([reward(3, [(1, 1)], 1, a) for a in range(2)])
    assert model.policy().shape == (HORIZON, 3, 2)


def test_a_row_with_an_empty_cell_stands_for_all_that_have_none_of_their_own():
    mdp, table = small(2)
    whole = conditional_table(state=3, action=2, previous_action=2).eval("repeat = action == previous_action")
    sparse = pd.concat([whole[whole["repeat"]], conditional_table(state=3, action=2).assign(repeat=False)])
    assert fit(table, mdp, sparse, history=1).fit.weights == pytest.approx(
        fit(table, mdp, whole, history=1).fit.weights
    )
    for features, history, message in [
        (whole[1:], 1, "no row for state 0, action 0, previous_action 0"),
        (
            pd.concat([whole, whole[:1]], ignore_index=True),
            1,
            "row 12: state 0, action 0, previous_action 0 is repeated",
        ),
        (whole, 0, "names the previous_action, so give history=1"),
        (whole, 99, "history must be"),
    ]:
        with pytest.raises(InputError, match=message):
            fit(table, mdp, features, history=history)


def test_a_column_named_step_is_a_feature_unless_the_rows_repeat_without_it():
    mdp, table = small(2)
    assert list(fit(table, mdp, conditional_table(state=3, action=2).assign(step=1)).feature_names) == ["right", "step"]
    with pytest.raises(InputError, match="depend on the step, so give a horizon"):
        fit(table, transitions_table(mdp), conditional_table(state=3, action=2, step=HORIZON))


def habits(n_tasks, n_steps, seed=0):
    """One state. Each repeats what it did two steps ago, 85 % of the time."""
    flips = np.random.default_rng(seed).random((n_tasks, n_steps // 2, 2)) < 0.15
    index = pd.MultiIndex.from_product([range(n_tasks), [0], range(n_steps)], names=["task", "episode", "step"])
    return pd.DataFrame(
        {"state": "room", "action": np.array(["press", "wait"])[flips.cumsum(axis=1).ravel() % 2]}, index
    )


def test_a_habit_is_found_in_estimated_dynamics_and_more_history_costs_little(tmp_path):
    train, test, best = habits(3, 600), habits(3, 1000, 1), 0.85 * np.log(0.85) + 0.15 * np.log(0.15)
    models = {length: fit(train, history=length) for length in (0, 2, 5)}
    scores = {length: held_out(model, test) for length, model in models.items()}
    for name in ("model", "counts"):
        assert scores[0].overall[name] < -0.68
        assert scores[2].overall[name] == pytest.approx(best, abs=0.025)
        assert scores[5].overall[name] > scores[2].overall[name] - 0.01
    assert held_out(models[2], folds=2).overall["model"] == pytest.approx(best, abs=0.04)
    save_model(models[2], tmp_path)
    loaded = load_model(tmp_path)
    pd.testing.assert_frame_equal(loaded.weights_table(), models[2].weights_table(), rtol=1e-4)
    assert loaded.policy(0, past=[("room", "wait"), ("room", "press")])[0, 1] == pytest.approx(0.85, abs=0.05)
    made = loaded.adapt(habits(1, 600, 2), estimate="mode").simulate(1, length=2000)
    assert set(made["state"]) == {"room"}
    assert (made["action"] == made["action"].shift(2)).mean() == pytest.approx(0.85, abs=0.05)


def test_a_model_with_history_is_carried_to_other_dynamics():
    mdp, table = small(0, 40)
    other = TabularMDP(dense(mdp)[:, ::-1], None, HORIZON)
    model = fit(table, mdp, "state-action", history=2, strength=1).counterfactual(transitions=other)
    assert logs_of(model, table) == pytest.approx(enumerated(other, by_name(model.weights.iloc[0]), table), abs=1e-8)


def test_the_advice_names_history_and_modes():
    table = habits(1, 400).assign(state=lambda rows: rows["action"].shift(2, fill_value="wait"))
    blind = pd.DataFrame(product(["press", "wait"], repeat=3), columns=["state", "action", "next_state"]).assign(
        probability=0.5
    )
    assert "history=1 if" in (advice := held_out(fit(table, blind)).advice) and "modes='auto' if" in advice


def test_one_step_of_history_beats_counts_with_the_same_on_the_mice():
    folder = public_data("maze_mice")
    model = fit(folder / "train.csv", folder / "transitions.csv", "state-action", history=1)
    scores = model.score(folder / "test.csv")
    assert np.average(scores["log_likelihood"], weights=scores["decisions"]) > -0.678


def test_a_history_that_plays_no_part_leaves_the_users_own_weights_their_intervals():
    mdp, truth = random_mdp(0, None, 0.5, n_states=4, gaps=False), np.array([1.0, -0.5])
    values = np.random.default_rng(0).normal(size=(4, 3, 2))
    table = decisions(mdp, [values @ truth], 40, 50)
    plain, found = (fit(table, mdp, values, history=length).weights_table()[:2] for length in (0, 1))
    assert (abs(found["weight"] - truth) < 3 * found["std_error"]).all()
    assert (plain["std_error"] < found["std_error"]).all() and (found["std_error"] < 3 * plain["std_error"]).all()
    assert np.isinf(fit(table, mdp, values, history=1, strength=0).weights_table()["std_error"][:2]).all()
