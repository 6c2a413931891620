import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reference import dense, differences, log_likelihood, log_policy, objective_of, random_mdp, simulate
from scipy import sparse

from mtirl_algos import epic_distance, regret
from mtirl_algos.tabular import (
    Features,
    occupancy,
    optimal_policy,
    policy_values,
    sample_episodes,
    soft_policy,
    soft_values,
    uniform_policy,
)
from mtirl_algos.tabular._solvers import linear, simd
from mtirl_algos.tabular._solvers.planners import Dynamics
from mtirl_envs import TabularMDP
from mtirl_envs.errors import InputError

seeds = st.integers(0, 10**6)
horizons = st.sampled_from([None, 1, 2, 7])


@pytest.mark.parametrize(
    ("layout", "task", "values"),
    [
        ("paper", "silver", (73.06325632, 28.884336, -92.472627)),
        ("paper", "gold", (73.06325632, 28.884336, -92.472627)),
        ("paper", "both", (74.03126048, 27.650066, -91.682429)),
        ("small", "silver", (88.83251767, 57.313288, -142.812529)),
        ("small", "both", (89.68964599, 56.653342, -131.852701)),
    ],
)
def test_optimal_soft_and_uniform_values_match_the_reference(layout, task, values):
    grid = gym.make("mtirl/ObjectGridworld-v0", layout=layout, task=task).unwrapped
    mdp, reward = grid.mdp, grid.state_rewards()
    policies = optimal_policy(mdp, reward), soft_policy(mdp, reward), uniform_policy(mdp)
    assert [mdp.start @ policy_values(mdp, policy, reward) for policy in policies] == pytest.approx(values, abs=1e-6)
    assert [occupancy(mdp, policy).sum(axis=1) @ reward for policy in policies] == pytest.approx(values, abs=1e-6)


@given(st.floats(-299, 0), st.floats(1, 1e9))
def test_the_vectorised_exp_and_log_match_numpy(x, y):
    assert simd.exp(x) == pytest.approx(np.exp(x), rel=1e-15, abs=0)
    assert simd.log(y) == pytest.approx(np.log(y), rel=1e-15, abs=1e-16)
    assert simd.exp(-np.inf) == 0


@given(seeds, horizons)
def test_the_soft_policy_matches_dense_value_iteration(seed, horizon):
    mdp, reward = random_mdp(seed, horizon, 0.9), np.random.default_rng(seed).normal(0, 2, (6, 3))
    assert np.allclose(soft_policy(mdp, reward), np.exp(log_policy(mdp, reward)), atol=1e-10)


@given(seeds, horizons)
def test_actions_that_each_state_names_in_its_own_way_plan_and_score_alike(seed, horizon):
    rng, mdp = np.random.default_rng(seed), random_mdp(seed, horizon, 0.9)
    own = np.arange(6)[:, None], rng.permuted(np.tile(np.arange(8), (6, 1)), axis=1)[:, :3]
    moves, values = np.zeros((6, 8, 6)), rng.normal(size=(6, 8, 2))
    moves[own], values[-1] = dense(mdp), values[-1, 0]
    wide, weights = TabularMDP(moves, None, horizon, 0.9), np.array([[1.0, -2.0]])
    reward = values @ weights[0]
    policy = soft_policy(wide, reward)
    assert np.allclose(policy, np.exp(log_policy(wide, reward)), atol=1e-10)
    assert np.allclose(occupancy(wide, policy)[own], occupancy(mdp, soft_policy(mdp, reward[own])))
    assert np.allclose(optimal_policy(wide, reward)[..., own[0], own[1]], optimal_policy(mdp, reward[own]))
    episodes = sample_episodes(wide, policy, 5, rng, horizon or 7)
    value, gradient = objective_of(Features(wide, values), episodes)(weights)
    assert value == pytest.approx(log_likelihood(wide, reward, episodes))
    assert np.allclose(
        gradient, differences(lambda w: log_likelihood(wide, values @ w, episodes), weights[0]), atol=1e-5
    )


@given(seeds)
def test_shaping_a_reward_by_a_potential_leaves_the_policy_unchanged(seed):
    mdp, rng = random_mdp(seed, discount=0.9999, gaps=False), np.random.default_rng(seed)
    reward, potential = rng.normal(size=(6, 3)), rng.normal(0, 5, 6)
    shaped = reward + mdp.discount * dense(mdp) @ potential - potential[:, None] + 3
    assert np.allclose(soft_policy(mdp, reward), soft_policy(mdp, shaped), atol=1e-8)
    assert regret(mdp, reward, shaped) == pytest.approx(0, abs=1e-6)


@given(seeds)
def test_the_stationary_optimal_policy_is_worth_what_a_very_long_horizon_is(seed):
    endless, long = random_mdp(seed, None, 0.9), random_mdp(seed, 300, 0.9)
    reward = np.random.default_rng(seed).normal(size=(6, 3))
    values = [policy_values(mdp, optimal_policy(mdp, reward), reward) for mdp in (endless, long)]
    assert np.allclose(*values)


def test_one_state_has_the_closed_form_value_at_the_highest_discount():
    mdp = TabularMDP(np.ones((1, 2, 1)), discount=0.9999)
    assert soft_values(mdp, [[1, 2]])[0] == pytest.approx(np.logaddexp(1, 2) / 1e-4, rel=1e-11)


@pytest.mark.parametrize("horizon", [None, 50])
def test_extreme_rewards_give_no_overflow(horizon):
    mdp = random_mdp(0, horizon, 0.9999)
    reward = np.random.default_rng(0).choice([1000, -1000, -1e6], (6, 3))
    assert np.isfinite(soft_values(mdp, reward)).all()
    assert np.allclose(soft_policy(mdp, reward).sum(axis=-1), ~mdp.terminal)


@pytest.mark.parametrize("krylov_steps", [400, 1])
def test_dynamics_that_would_fill_in_are_solved_iteratively(monkeypatch, krylov_steps):
    monkeypatch.setattr(linear, "_KRYLOV_STEPS", krylov_steps)
    rng, size = np.random.default_rng(0), 600
    matrix = sparse.csr_array(
        (np.full(6 * size, 1 / 3), rng.integers(size, size=6 * size), np.arange(2 * size + 1) * 3)
    )
    mdp, reward = TabularMDP(matrix, discount=0.9), rng.normal(size=(size, 2))
    assert Dynamics.of(mdp).pattern is None
    policy = soft_policy(mdp, reward)
    assert np.allclose(policy, np.exp(log_policy(mdp, reward, 300)), atol=1e-9)
    visits = np.linalg.solve(np.eye(size) - 0.9 * np.einsum("sa,sat->ts", policy, dense(mdp)), mdp.start)
    assert np.allclose(occupancy(mdp, policy).sum(axis=1), visits, atol=1e-9)


def test_sampled_episodes_visit_pairs_as_often_as_the_occupancy_says():
    mdp = random_mdp(1, 5)
    policy = soft_policy(mdp, np.arange(6.0) / 3)
    episodes = sample_episodes(mdp, policy, 40_000, np.random.default_rng(0))
    counts = np.bincount(episodes.state * 3 + episodes.action, minlength=18).reshape(6, 3)
    assert np.allclose(counts / 40_000, occupancy(mdp, policy), atol=0.015)
    assert mdp.terminal[episodes.final[episodes.lengths < 5]].all()


def test_epic_ignores_scale_and_shaping_and_is_one_for_the_opposite_reward():
    mdp, rng = random_mdp(0, discount=0.9, gaps=False), np.random.default_rng(0)
    reward, potential = rng.normal(size=(6, 3, 6)), rng.normal(size=6)
    assert epic_distance(mdp, reward, 3 * reward + 0.9 * potential - potential[:, None, None] + 1) < 1e-7
    assert epic_distance(mdp, reward, -reward) == pytest.approx(1)


def test_epic_of_state_rewards_is_the_pearson_distance_under_uniform_dynamics():
    mdp, (first, second) = TabularMDP(np.full((6, 2, 6), 1 / 6)), np.random.default_rng(0).normal(size=(2, 6))
    assert epic_distance(mdp, first, second) == pytest.approx(np.sqrt((1 - np.corrcoef(first, second)[0, 1]) / 2))


def test_regret_is_the_value_of_the_better_arm_less_the_chosen_one():
    assert regret(TabularMDP(np.ones((1, 2, 1)), horizon=10), [[1, 3]], [[1, 0]]) == pytest.approx(20)


def test_bad_rewards_policies_and_sizes_are_refused():
    mdp = random_mdp(0)
    with pytest.raises(InputError, match="state 2 is nan"):
        soft_policy(mdp, [0, 0, np.nan, 0, 0, 0])
    with pytest.raises(InputError, match="no distribution"):
        occupancy(mdp, np.ones((6, 3)))
    with pytest.raises(InputError, match="1,000,000,000 values"):
        soft_policy(TabularMDP(sparse.eye_array(1000), horizon=10**6), np.zeros(1000))


@given(st.integers(0, 999), st.sampled_from([0.5, 1]), st.integers(1, 9))
def test_without_cycles_one_sweep_gives_the_dense_solvers_likelihood_and_gradient(seed, discount, n_tasks):
    rng = np.random.default_rng(seed)
    moves, order = rng.random((7, 2, 7)) * np.triu(rng.random((7, 7)) < 0.7, 1)[:, None], rng.permutation(7)
    moves[0, :, 1] = 1
    moves = (moves / np.maximum(moves.sum(axis=2, keepdims=True), 1e-300))[order][..., order]
    features = Features(TabularMDP(moves, discount=discount), rng.normal(size=(7, 2)))
    weights = rng.normal(size=(n_tasks, 2))
    episodes = simulate(features, weights, 3, 7)
    values, gradients = objective_of(features, episodes)(weights)

    def exact(last):
        return log_likelihood(features.mdp, features.reward(last), episodes.select(episodes.task == n_tasks - 1))

    assert Dynamics.of(features.mdp).runs is not None
    assert [values[-1], *gradients[-1]] == pytest.approx(
        [exact(weights[-1]), *differences(exact, weights[-1])], abs=1e-5
    )
