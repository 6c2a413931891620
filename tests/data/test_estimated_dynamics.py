import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reference import SAMPLE, decisions, dense, features_table, grid_moves, in_two_folds, public_data, random_mdp

import mtirl_algos
from mtirl_algos.model.problem import read_inputs
from mtirl_algos.tabular.inference.laplace import DynamicsError
from mtirl_algos.tabular.inference.uncertainty import Uncertainty
from mtirl_envs import TabularMDP
from mtirl_envs.errors import InputError


def estimate(demos, features="state", discount=None):
    return read_inputs(demos, None, features, None, discount, None)[0].domains.only()


def outcomes(domain, state, action):
    rows = domain.table().query("state == @state and action == @action")
    return dict(zip(rows["next_state"], rows["probability"], strict=True))


def with_final_states(demos):
    finals = demos.groupby("episode").tail(1).eval("step = step + 1\nstate = after").assign(action=np.nan)
    return pd.concat([demos, finals])


def machine(seed):
    """It wears by 0 or 1 a step. A new one costs 7, so nobody replaces a machine that is nearly new."""
    moves, values = np.zeros((40, 2, 40)), np.zeros((40, 2, 2))
    for state in range(40):
        moves[state, 0, state] += 0.4
        moves[state, 0, min(state + 1, 39)] += 0.6
    moves[:, 1, :2], values[:, 0, 0], values[:, 1, 1] = [0.4, 0.6], -np.arange(40) / 100, -1
    mdp = TabularMDP(moves, np.eye(40)[0])
    return decisions(mdp, [values @ [2, 7]], 40, 100, seed), features_table(values)


def test_a_replacement_that_nobody_made_is_evidence_about_its_cost():
    found = [mtirl_algos.fit(demos, None, features).contrast("f1") for demos, features in map(machine, range(10))]
    assert np.mean([one.estimate for one in found]) == pytest.approx(7, abs=0.35)
    assert sum(one.low < 7 < one.high for one in found) >= 8


def test_an_untaken_action_leads_where_it_does_elsewhere():
    demos, features = machine(0)
    assert demos.query("state == 0 and action == 1").empty
    assert outcomes(estimate(demos, features), "0", "1") == pytest.approx({"0": 0.4, "1": 0.6}, abs=0.12)


@pytest.mark.parametrize("name", ["{2}", "({0}, {1})", "r{0}c{1}"])
def test_an_untaken_move_shifts_the_state_as_it_does_elsewhere_and_not_around_an_edge(name):
    demos = decisions(TabularMDP(grid_moves(5)), [np.zeros(25)], 60, 12)
    cut = ((demos["state"] == 12) | (demos["state"] == 14)) & (demos["action"] == 2)
    demos = demos[~cut.groupby(demos["episode"]).cummax()]
    names = {state: name.format(*divmod(state, 5), state) for state in range(25)}
    domain = estimate(demos.assign(state=demos["state"].map(names)), "state-action")
    assert outcomes(domain, names[12], "2")[names[13]] > 0.9
    assert outcomes(domain, names[14], "2")[names[14]] > 0.9


def test_a_random_walker_is_not_predictable_and_every_decision_is_scored():
    demos = decisions(TabularMDP(grid_moves(15)), np.zeros((4, 225)), 10, 25)
    scores = mtirl_algos.held_out(mtirl_algos.fit(demos))
    assert scores.by_task["decisions"].sum() == 1000
    assert max(scores.overall.values()) < np.log(1 / 4) + 0.01
    assert scores.overall["model"] > np.log(1 / 4) - 0.02


@pytest.mark.parametrize("size", [4, 25])
def test_actions_that_name_places_are_available_only_next_to_them(size):
    doors = np.roll(np.eye(size), 1, axis=1) + np.roll(np.eye(size), -1, axis=1)
    mdp = TabularMDP(doors[:, :, None] * np.eye(size))
    demos = decisions(mdp, [np.sin(np.arange(size))], 150, 15)
    used, domain = np.zeros((size, size), dtype=bool), estimate(demos)
    used[demos["state"], demos["action"]] = True
    assert np.array_equal(domain.mdp.available, used | used.T)
    assert (dense(domain.mdp) * dense(mdp)).sum(axis=2)[used | used.T].min() > 0.95


def test_a_features_table_that_leaves_pairs_out_says_which_there_are():
    demos, features = machine(0)
    domain = estimate(demos, features.query("not (state < 2 and action == 1)"))
    assert domain.mdp.available[:3, 1].tolist() == [False, False, True]


@pytest.mark.parametrize("recorded", [True, False])
def test_an_exit_is_found_whether_or_not_its_state_was_recorded(recorded):
    moves = grid_moves(4, slip=0.2)
    moves[15] = 0
    demos = decisions(TabularMDP(moves, discount=1), [np.append(np.full(15, -2), 0)], 300, 200)
    if recorded:
        demos = with_final_states(demos)
    domain, exit_ = estimate(demos), "15" if recorded else "(end)"
    assert list(domain.states.take(np.flatnonzero(domain.mdp.terminal))) == [exit_]
    assert outcomes(domain, "14", "2")[exit_] == pytest.approx(0.8, abs=0.08)


def risky_walks(seed, n_episodes=600):
    """Action 1 ends the episode with a chance that grows along a ring, from none at all to 0.3."""
    risk, moves = np.maximum(np.linspace(-0.1, 0.3, 20), 0), np.zeros((21, 2, 21))
    moves[:20, 0, :20] = np.roll(np.eye(20), 1, axis=1)
    moves[:20, 1, :20], moves[:20, 1, 20] = np.roll(np.eye(20), 7, axis=1) * (1 - risk[:, None]), risk
    values = np.append(np.ones(20), 0)[:, None]
    demos = decisions(TabularMDP(moves, discount=1), [-0.9 * values[:, 0]], n_episodes, 300, seed)
    return demos, features_table(values), risk


def test_endings_that_are_scattered_over_many_pairs_are_all_found():
    demos, features, risk = risky_walks(0)
    domain = estimate(demos, features)
    found = [outcomes(domain, str(state), "1").get("(end)", 0) for state in range(20)]
    assert np.mean(found) == pytest.approx(risk.mean(), abs=0.015)
    cost = mtirl_algos.fit(demos, None, features).contrast("f0")
    assert cost.low < -0.9 < cost.high < -0.7


def test_endings_that_cannot_be_told_from_cuts_are_refused_until_last_states_are_recorded():
    demos, features, _ = risky_walks(0, 2000)
    demos = demos[demos["step"] < np.random.default_rng(0).geometric(0.05, 2000)[demos["episode"]]]
    with pytest.raises(InputError, match=r"others are cut off.*last row"):
        mtirl_algos.fit(demos, None, features)
    cost = mtirl_algos.fit(with_final_states(demos), None, features).contrast("f0")
    assert cost.low < -0.9 < cost.high < -0.7


@pytest.mark.parametrize("lengths", [np.arange(30, 70), np.array([10, 25, 60]), np.arange(1, 100)])
def test_cuts_that_follow_the_clock_are_no_exits_although_wear_follows_it_too(lengths):
    demos = pd.concat([machine(seed)[0].eval(f"episode = episode + {40 * seed}") for seed in range(5)])
    demos = demos[demos["step"] < np.random.default_rng(0).choice(lengths, 200)[demos["episode"]]]
    assert not estimate(demos, machine(0)[1]).mdp.terminal.any()


def test_a_place_that_is_named_only_by_an_episodes_last_action_is_no_exit():
    walks = [([0, 1, 2, 1, 0, 1], [1, 2, 1, 0, 1, 2])] * 20 + [([0, 1, 0, 1, 2], [1, 0, 1, 2, 3])]
    domain = estimate(walks)
    assert not domain.mdp.terminal.any()
    assert domain.mdp.available[:, 3].tolist() == [False, False, True]


def test_a_time_limit_is_no_exit():
    assert not any(estimate(*machine(seed)).mdp.terminal.any() for seed in range(5))


def test_folds_estimate_their_own_dynamics():
    demos = decisions(TabularMDP(grid_moves(6, slip=0.2)), np.linspace([-1] * 3, [1] * 3, 36).T, 4, 20)
    halves = in_two_folds(demos)
    expected = [mtirl_algos.fit(train).score(test)["log_likelihood"] for train, test in (halves, halves[::-1])]
    scores = mtirl_algos.held_out(mtirl_algos.fit(demos), folds=2)
    assert np.allclose(scores.by_task["model"], np.mean(expected, axis=0))


def test_probabilities_of_all_actions_sum_to_one_in_known_and_unknown_states():
    doors = np.roll(np.eye(12), 1, axis=1) + np.roll(np.eye(12), -1, axis=1)
    demos = decisions(TabularMDP(doors[:, :, None] * np.eye(12)), [np.zeros(12)], 20, 10).drop(columns="after")
    model = mtirl_algos.fit(demos)
    total = model.score(demos).prod(axis=1).item()
    for state in (0, 99):
        extended = [pd.concat([demos, pd.DataFrame([[0, 99, 0, state, a]], columns=demos.columns)]) for a in range(12)]
        assert sum(np.exp(model.score(one).prod(axis=1).item() - total) for one in extended) == pytest.approx(1)


def test_intervals_allow_for_the_error_in_the_dynamics():
    """The choice is made once, between two gambles whose odds are estimated from those same few episodes."""
    moves = np.zeros((3, 2, 3))
    moves[0, :, 1:] = [[0.7, 0.3], [0.3, 0.7]]
    demos = decisions(TabularMDP(moves, [1, 0, 0], discount=1), [[0, 3, 0]], 400, 1)
    episodes = [([0, after], [action]) for action, after in zip(demos["action"], demos["after"], strict=True)]
    found = mtirl_algos.fit(episodes, None, features_table(np.eye(3)[:, 1:2]), discount=1, strength=0).contrast("f0")
    counts, wins = demos["action"].value_counts().sort_index(), (demos["after"] == 1).groupby(demos["action"]).mean()
    gap, log_odds = wins[0] - wins[1], np.log(counts[0] / counts[1])
    variance = ((1 / counts).sum() + (log_odds / gap) ** 2 * (wins * (1 - wins) / counts).sum()) / gap**2
    assert found[:2] == pytest.approx([log_odds / gap, np.sqrt(variance)], rel=0.15)


def test_intervals_allow_for_the_pull_toward_zero_of_noisy_dynamics():
    covered = []
    for seed in range(40):
        rng, moves = np.random.default_rng(seed), np.zeros((60, 20))
        np.put_along_axis(moves, rng.random((60, 20)).argsort()[:, :3], rng.dirichlet([2, 2, 2], 60), axis=1)
        values = np.arange(20)[:, None] % 2 * 1.0
        demos = decisions(TabularMDP(moves), [6 * values[:, 0]], 30, 30, seed)
        found = mtirl_algos.fit(demos, None, features_table(values)).contrast("f0")
        covered.append(found.low < 6 < found.high)
    assert np.mean(covered) >= 0.85


def test_doubt_about_whether_an_action_exists_widens_the_intervals():
    rng, moves = np.random.default_rng(0), grid_moves(8)
    moves[:, 1:][rng.random((64, 3)) < 0.2] = 0
    values = (rng.random((64, 1)) < 0.25) * 1.0
    model = mtirl_algos.fit(decisions(TabularMDP(moves), [-1.5 * values[:, 0]], 120, 30), None, features_table(values))
    observed = model.domain.observed
    doubted = observed.absent.toarray() > 0
    assert doubted.any()
    assert not observed.moves.sum(axis=1)[doubted.ravel()].any()
    certain = Uncertainty(model.fit, DynamicsError(observed.moves.sum(axis=1), 0 * observed.absent))
    assert model.contrast("f0").std_error > 1.02 * certain.errors.absolute.item()


def test_too_few_moves_without_a_pattern_are_refused():
    with pytest.raises(InputError, match=r"too few to estimate the dynamics.*transitions file"):
        mtirl_algos.fit(decisions(random_mdp(0, n_states=60, gaps=False), [np.zeros(60)], 20, 20))


def test_test_data_in_other_names_are_refused():
    model, table = mtirl_algos.fit(SAMPLE / "demos.csv"), pd.read_csv(SAMPLE / "demos.csv")
    with pytest.raises(InputError, match="same names"):
        model.score(table.assign(state=table["state"] + "s"))


@given(
    st.lists(
        st.lists(st.tuples(st.integers(0, 5), st.sampled_from("abc")), min_size=1, max_size=5), min_size=2, max_size=4
    )
)
def test_any_few_episodes_give_dynamics_that_allow_them_and_finite_scores(paths):
    model = mtirl_algos.fit([tuple(map(list, zip(*path, strict=True))) for path in paths])
    domain = model.domain
    assert (dense(domain.mdp).reshape(domain.known_moves.shape)[domain.known_moves.nonzero()] > 0).all()
    assert domain.covers(model.training.episodes).all()
    assert np.isfinite(list(mtirl_algos.held_out(model, folds=2).overall.values())).all()


def test_the_buses_need_no_transitions_file():
    data = public_data("bus_engines")
    demos = pd.read_csv(data / "demos.csv").query("task <= 'group4'")
    model = mtirl_algos.fit(demos, None, data / "features.csv", discount=0.9999, method="joint", strength=0)
    assert model.fit.weights[0] == pytest.approx([9.7558, 2.6275], abs=0.45)
