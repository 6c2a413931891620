"""Episodes that each end at a goal, against sums over every path and against dense value iteration."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reference import dense, differences, features_table, log_policy, mtirl, public_data, random_mdp, transitions_table
from scipy.special import logsumexp

from mtirl_algos import fit, held_out, load_model, save_model
from mtirl_envs import TabularMDP
from mtirl_envs.errors import InputError

# Two one-way loops through state 0, and a dead end, 5.
AFTER = np.array([[1, 3], [2, 0], [0, 4], [4, 5], [0, 2]])
ROADS = TabularMDP(np.concatenate([np.eye(6)[AFTER], np.zeros((1, 2, 6))]))
VALUES = (
    np.dstack([np.ones((6, 2)), np.random.default_rng(0).normal(0, 0.5, (6, 2))]) * (np.arange(6) < 5)[:, None, None]
)


def trips(*routes, task="all"):
    """Each route is an origin and its actions. It ends at its goal."""
    rows = []
    for episode, (state, actions) in enumerate(routes):
        states = [state, *(state := AFTER[state, action] for action in actions)]
        rows += [(task, episode, step, states[step], action, states[-1]) for step, action in enumerate(actions)]
    return pd.DataFrame(rows, columns=["task", "episode", "step", "state", "action", "goal"])


TRIPS = trips((0, [0, 0]), (0, [0, 1, 1, 0]), (1, [0, 1]), (2, [0, 1, 1]), (3, [0, 1, 0]), (4, [0, 1, 0, 1]))


def path_rewards(reward, state, goal, length):
    if state == goal:
        return [0.0]
    moves = enumerate(AFTER[state]) if state < 5 and length else ()
    return [reward[state, move] + rest for move, to in moves for rest in path_rewards(reward, to, goal, length - 1)]


def enumerated(table, weights, length=16):
    reward, total = VALUES @ weights, 0
    for _, trip in table.groupby(["task", "episode"]):
        paths = path_rewards(reward, trip["state"].iloc[0], trip["goal"].iloc[0], length)
        total += reward[trip["state"], trip["action"]].sum() - logsumexp(paths)
    return total


def total(model, table):
    return model.score(table)[["decisions", "log_likelihood"]].prod(axis=1).sum()


@pytest.fixture(scope="module")
def model():
    return fit(TRIPS, ROADS, VALUES)


@given(st.floats(-900, -2.5), st.floats(-1, 1))
def test_likelihood_is_a_trips_share_of_all_paths_even_where_exp_underflows(model, cost, other):
    found = total(model.counterfactual(weights=[cost, other]), TRIPS)
    assert found == pytest.approx(enumerated(TRIPS, [cost, other]), abs=1e-8, rel=1e-12)


def test_weights_and_errors_are_those_of_dense_value_iteration():
    def likelihood(weights):
        return sum(
            toward(ROADS, VALUES @ weights, goal)[0, own["state"], own["action"]].sum()
            for goal, own in TRIPS.groupby("goal")
        )

    found = fit(TRIPS, ROADS, VALUES, strength=0, errors="classical")
    hessian = differences(lambda weights: differences(likelihood, weights, 1e-4), found.fit.weights[0], 1e-4)
    assert found.converged and found.domain.mdp.discount == 1
    assert differences(likelihood, found.fit.weights[0]) == pytest.approx(0, abs=1e-3)
    assert found.weights_table()["std_error"].tolist() == pytest.approx(np.diag(np.linalg.inv(-hessian)) ** 0.5, 1e-3)


def toward(mdp, reward, goal, horizon=None, discount=1):
    """The log policy of a table built by hand: the goal is terminal, and what can lead to state 5 is not offered."""
    table = dense(mdp)
    table[goal] = 0
    table[(table[..., 5] > 0) & (goal != 5)] = 0
    return log_policy(TabularMDP(table, None, horizon, discount), reward * table.any(axis=2), 150)


@pytest.mark.parametrize("timing", [{}, {"discount": 0.8}, {"horizon": 4}])
@pytest.mark.parametrize("slip", [0, 0.2])
def test_slips_discounts_and_horizons_match_a_table_built_by_hand(slip, timing):
    table = dense(ROADS)
    table[:3] = (1 - slip) * table[:3] + slip * table[:3, ::-1]
    mdp, weights = TabularMDP(table), np.array([-2, 0.7])
    found = fit(TRIPS, mdp, VALUES, **timing).counterfactual(weights=weights)
    policies = {goal: toward(mdp, VALUES @ weights, goal, **timing) for goal in set(TRIPS["goal"])}
    logs = np.array([policies[row.goal][row.step % len(policies[row.goal]), row.state] for row in TRIPS.itertuples()])
    assert total(found, TRIPS) == pytest.approx(logs[range(len(TRIPS)), TRIPS["action"]].sum(), abs=1e-8)
    assert found.predict(TRIPS)[["0", "1"]].to_numpy() == pytest.approx(np.exp(logs), abs=1e-8)
    assert found.policy(goal=2)[..., 0, :].ravel() == pytest.approx(np.exp(policies[2][:, 0]).ravel(), abs=1e-8)


def test_a_gaining_cycle_is_refused_unless_the_goal_cuts_it(model):
    # Going from 0 to 1 and back gains, and every other cycle costs.
    values = np.zeros((6, 2, 2))
    values[:5, :, 0], values[0, 0, 1], values[1, 1, 1] = 1, 1, 1
    gaining, cut = model.counterfactual(features=values, weights=[-4, 4.1]), trips((3, [0, 1, 0]), (2, [1, 0, 0]))
    expected = sum(toward(ROADS, values @ [-4, 4.1], row.goal)[0, row.state, row.action] for row in cut.itertuples())
    assert total(gaining, cut) == pytest.approx(expected, abs=1e-8)
    slippery = gaining.counterfactual(
        transitions=TabularMDP(dense(ROADS) * 0.999 + 0.001 * np.eye(6)[:, None] * ROADS.available[..., None])
    )
    for changed in (gaining, slippery):
        for call in (changed.score, changed.predict, lambda _: changed.simulate(), lambda _: changed.policy(goal=4)):  # noqa: B023
            with pytest.raises(InputError, match="values are infinite"):
                call(TRIPS)


def test_features_that_cannot_make_cycles_cost_are_refused():
    with pytest.raises(InputError, match="Add a feature that every move has"):
        fit(TRIPS, ROADS, np.eye(12)[:, 7:8])


@pytest.mark.parametrize(
    ("row", "column", "value", "message"),
    [
        (1, "goal", 3, "line 3: the goal changes from 2 to 3"),
        ([0, 1], "goal", None, "line 2: this episode has no goal"),
        ([0, 1], "goal", 9, "line 2: unknown goal '9'.*rename it"),
        ([0, 1], "goal", 1, "line 3: the episode is at its goal"),
        ([8, 9, 10], "goal", 4, "line 12: the goal, state 4, cannot be reached after action 1 in state 3"),
    ],
)
def test_a_wrong_goal_is_refused_by_line(tmp_path, row, column, value, message):
    table = TRIPS.astype({"goal": "Int64"})
    table.loc[row, column] = value
    table.to_csv(tmp_path / "trips.csv", index=False)
    with pytest.raises(InputError, match=message):
        fit(tmp_path / "trips.csv", ROADS, VALUES)


def test_the_goal_may_stand_once_under_another_name_with_a_last_row_at_it(model):
    arrivals = TRIPS.groupby("episode").tail(1).eval("step = step + 1\nstate = goal").assign(action=None)
    table = pd.concat([TRIPS, arrivals]).assign(goal=lambda rows: rows["goal"].where(rows["step"] == 0))
    found = fit(table.rename(columns={"goal": "To"}), ROADS, VALUES, columns={"goal": "to"})
    assert found.fit.weights == pytest.approx(model.fit.weights)


def test_simulated_trips_to_a_goal_never_seen_have_the_frequencies_of_their_paths(model):
    assert 1 not in set(TRIPS["goal"])
    changed = model.counterfactual(weights=[-2.5, 1])
    made = changed.simulate(4000, start=2, goal=1)
    reward, direct = VALUES @ [-2.5, 1], (made.groupby("episode").size() == 2).mean()
    assert direct == pytest.approx(
        np.exp(reward[2, 0] + reward[0, 0] - logsumexp(path_rewards(reward, 2, 1, 16))), abs=0.02
    )
    last = made.groupby("episode").tail(1).astype({"state": int, "action": int})
    assert (AFTER[last["state"], last["action"]] == 1).all()
    lengths = changed.simulate(6000, length=99).groupby("episode").size()
    assert changed.changes_table(length=99).set_index("quantity")["after"]["decisions"] == pytest.approx(
        lengths.mean(), 0.02
    )
    with pytest.raises(InputError, match="cannot be reached from state 5"):
        model.simulate(start=5, goal=1)


def test_drivers_share_a_prior_with_covariates_and_a_saved_model_adapts(model, tmp_path):
    costs = [-1.0, -2.5] * 4
    made = [
        model.counterfactual(weights=[cost, 1]).simulate(150, seed=n).assign(task=n) for n, cost in enumerate(costs)
    ]
    people = pd.DataFrame({"task": range(8), "hurried": [0, 1] * 4})
    found = fit(pd.concat(made[:7]), ROADS, VALUES, covariates=people)
    slope = found.population_table().set_index(["feature", "term"]).loc[("0", "hurried")]
    assert found.converged and slope["low"] < -1.5 < slope["high"] < -0.7
    save_model(found, tmp_path)
    loaded = load_model(tmp_path)
    pd.testing.assert_frame_equal(loaded.weights_table(), found.weights_table(), rtol=1e-3)
    assert loaded.adapt(made[7]).fit.weights[0] == pytest.approx([-2.5, 1], abs=0.5)
    assert np.log(
        loaded.predict(made[7][:30])[["0", "1"]].to_numpy()[range(30), made[7]["action"][:30].astype(int)]
    ).sum() == pytest.approx(total(loaded, made[7][:30]), abs=0.1)


def test_many_features_and_trips_that_were_cut_off_reach_the_same_mode_with_a_trace_of_slip():
    rng = np.random.default_rng(1)
    mdp = TabularMDP(np.eye(15)[np.column_stack([np.roll(range(15), 1), *(rng.permutation(15) for _ in range(2))])])
    values = np.dstack([np.ones((15, 3)), np.eye(45).reshape(15, 3, 45)])
    seed = pd.DataFrame(
        {"task": 0, "episode": range(15), "step": 0, "state": range(15), "action": 0, "goal": np.roll(range(15), 4)}
    )
    table = fit(seed, mdp, values[..., :1], strength=1).counterfactual(weights=[-2]).simulate(90, length=3)
    found = [
        fit(table, dynamics, values, strength=1, errors="classical")
        for dynamics in (mdp, TabularMDP(dense(mdp) * (1 - 1e-9) + 1e-9 / 15))
    ]
    assert found[0].fit.weights == pytest.approx(found[1].fit.weights, abs=1e-4)
    (first, second), weights = (one.fit.groups[0].mode.hierarchy.objective for one in found), found[0].fit.weights
    for observed in (False, True):
        assert first.information(weights, observed) == pytest.approx(second.information(weights, observed), abs=1e-5)
    noise = np.vstack([first.score_noise(weights, seed) for seed in range(300)])
    assert noise.var(axis=0).sum() == pytest.approx(first.information(weights)[0].trace(), 0.2)


def test_the_command_fits_draws_and_simulates_routes(model, tmp_path):
    tables = {
        "trips": model.counterfactual(weights=[-1.5, 1]).simulate(60),
        "transitions": transitions_table(ROADS),
        "features": features_table(VALUES),
        "coordinates": pd.DataFrame({"State": range(5), "X": [0, 1, 2, 0, 1], "Y": [0, 0, 1, 2, 2]}),
    }
    for name, table in tables.items():
        table.to_csv(tmp_path / f"{name}.csv", index=False, sep=";")
    options = [part for name in list(tables)[1:] for part in (f"--{name}", tmp_path / f"{name}.csv")]
    assert "4 goals" in mtirl("fit", tmp_path / "trips.csv", *options, "--out", tmp_path / "out")
    assert (tmp_path / "out" / "report.html").read_text().count('class="map wide"') == 3
    assert mtirl("simulate", tmp_path / "out", "--start", 0, "--goal", 1, "--episodes", 1).endswith(",0,0,1\n")
    assert np.isnan(load_model(tmp_path / "out").problem.coordinates[5]).all()
    tables["coordinates"][1:].to_csv(tmp_path / "coordinates.csv", index=False)
    assert "no row for state 0" in mtirl("fit", tmp_path / "trips.csv", *options, "--out", tmp_path / "out", code=2)


def test_goals_need_transitions_and_a_model_with_goals_needs_goals(model):
    with pytest.raises(InputError, match="goal column need transitions"):
        fit(TRIPS)
    with pytest.raises(InputError, match="give a table with a goal column"):
        model.score(TRIPS.drop(columns="goal"))
    with pytest.raises(InputError, match="may be out of reach for good"):
        fit(TRIPS[:1].assign(action=0), random_mdp(0))


def test_the_taxis_match_an_independent_solver():
    folder = public_data("taxi_routes")
    found = fit(folder / "train1000.csv.gz", folder / "transitions.csv", folder / "features.csv", strength=0)
    assert found.fit.weights[0] == pytest.approx(
        [-0.294, -0.159, -0.929, -0.931, -1.82, 0.117, 0.053, -0.036], abs=1e-3
    )
    assert total(found, folder / "train1000.csv.gz") == pytest.approx(-4414.1, abs=0.1)
    scores = held_out(found, folder / "test.csv.gz").overall
    assert (scores["model"], scores["uniform"]) == pytest.approx((-0.2322, -0.761), abs=5e-4)
