from functools import partial
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reference import differences, log_likelihood, objective_of, random_mdp, simulate
from scipy import sparse
from scipy.special import logsumexp

from mtirl_algos.tabular import Features, Panel, objective, occupancy, soft_policy
from mtirl_algos.tabular._solvers import linear, planners
from mtirl_envs import TabularMDP

seeds = st.integers(0, 10**6)
horizons = st.sampled_from([None, 4, 9])
kinds = st.sampled_from(["state", "state-action", "dense", "sparse"])


def problem(seed, horizon, kind, n_tasks=1):
    """Episodes are ragged: some reach the terminal state, and the rest are cut off after four steps."""
    mdp, rng = random_mdp(seed, horizon, 0.9), np.random.default_rng(seed)
    tables = {"dense": rng.normal(size=(6, 3, 4)), "sparse": sparse.csr_array(rng.integers(-1, 2, (6, 4)))}
    features = Features(mdp, tables.get(kind, kind))
    weights = rng.normal(size=(n_tasks, features.size))
    return features, weights, simulate(features, weights / 2, 5, 4, seed)


def test_the_likelihood_matches_enumerating_every_action_sequence():
    following = np.array([[1, 2], [2, 0], [2, 1]])
    mdp, reward = TabularMDP(np.eye(3)[following], horizon=4), np.random.default_rng(0).normal(size=(3, 2))

    def walk(actions):
        states = [0]
        for action in actions[:-1]:
            states.append(following[states[-1], action])
        return np.array(states), np.array(actions)

    returns = {actions: reward[walk(actions)].sum() for actions in product(range(2), repeat=4)}
    for actions, total in returns.items():
        episode = Panel(np.zeros(4, int), np.arange(4), *walk(actions), np.array([0]), np.array([-1]))
        value, _ = objective_of(Features(mdp, "state-action"), episode)(reward.reshape(1, -1))
        assert value[0] == pytest.approx(total - logsumexp(list(returns.values())), abs=1e-10)


@given(seeds, horizons, kinds)
def test_the_likelihood_is_the_sum_of_a_dense_solvers_log_probabilities(seed, horizon, kind):
    features, weights, episodes = problem(seed, horizon, kind)
    expected = log_likelihood(features.mdp, features.reward(weights[0]), episodes)
    assert objective_of(features, episodes)(weights)[0][0] == pytest.approx(expected, abs=1e-8)


@given(seeds, horizons, kinds, st.sampled_from(["likelihood", "feature_matching"]))
def test_gradient_and_hessian_match_finite_differences_when_episodes_are_ragged(seed, horizon, kind, name):
    features, weights, episodes = problem(seed, horizon, kind)
    function = objective_of(features, episodes, name)
    assert np.allclose(function(weights)[1][0], differences(lambda w: function(w[None])[0][0], weights[0]), atol=1e-6)
    hessian = differences(lambda w: function(w[None])[1][0], weights[0])
    assert np.allclose(function.information(weights, observed=True)[0], -hessian, atol=1e-6)


@pytest.mark.parametrize("horizon", [None, 4])
def test_fisher_information_is_the_covariance_of_the_score_and_of_its_noise(horizon):
    features, weights, episodes = problem(3, horizon, "dense")

    def log_probabilities(w):
        policy = soft_policy(features.mdp, features.reward(w)).reshape(-1, 6, 3)
        return np.log(policy[episodes.step % len(policy), episodes.state] + 1e-300)

    scores = differences(log_probabilities, weights[0])
    expected = np.einsum("ina,jna,na->ij", scores, scores, np.exp(log_probabilities(weights[0])))
    function = objective_of(features, episodes)
    assert np.allclose(function.information(weights)[0], expected, atol=1e-6)
    noise = function.repeated(5000).score_noise(np.tile(weights, (5000, 1)), 0)
    assert np.allclose(np.cov(noise.T), expected, atol=0.06 * expected.max())


def test_feature_matching_climbs_by_the_gap_in_discounted_feature_counts():
    mdp = random_mdp(0, 5, 0.8, gaps=False)
    features, weights = Features(mdp), np.random.default_rng(0).normal(size=(1, 6))
    episodes = simulate(features, weights * 0, 7)
    started = TabularMDP(mdp.transitions, np.bincount(episodes.state[episodes.step == 0], minlength=6) / 7, 5, 0.8)
    expected = 7 * occupancy(started, soft_policy(mdp, weights[0])).sum(axis=1)
    gradient = objective_of(features, episodes, "feature_matching")(weights)[1][0]
    assert np.allclose(gradient, np.bincount(episodes.state, 0.8**episodes.step, 6) - expected)


@given(seeds, horizons, st.sampled_from([3, 11, 70]))
def test_tasks_in_one_pass_equal_tasks_one_at_a_time(seed, horizon, n_tasks):
    features, weights, episodes = problem(seed, horizon, "dense", n_tasks)
    values, gradients = objective_of(features, episodes)(weights)
    for task in (0, n_tasks - 1):
        reward, own = features.reward(weights[task]), episodes.select(episodes.task == task)
        assert values[task] == pytest.approx(log_likelihood(features.mdp, reward, own))
        assert np.allclose(gradients[task], objective_of(features, Panel.join([own]))(weights[[task]])[1][0])


def test_the_memory_saving_and_threaded_paths_give_the_same_numbers(monkeypatch):
    features, weights, episodes = problem(0, 9, "state-action", 3)

    def everything():
        function = objective_of(features, episodes)
        return [*function(weights), function.information(weights), function.information(weights, observed=True)]

    expected = everything()
    monkeypatch.setattr(planners, "MAX_STORED_POLICY", 0)
    monkeypatch.setattr(planners, "N_THREADS", 3)
    monkeypatch.setattr(planners, "_STATES_PER_THREAD", 2)
    monkeypatch.setattr(objective, "_KEPT_ENTRIES", 0)
    for found, wanted in zip(everything(), expected, strict=True):
        assert np.allclose(found, wanted, atol=1e-12)


@pytest.mark.parametrize("seed", range(3))
def test_a_rough_objective_is_near_the_likelihood_and_a_repeated_call_is_not_spoiled_by_its_caller(seed):
    features = Features(random_mdp(seed, None, 0.9))
    weights = np.random.default_rng(seed).normal(size=(1, features.size))
    episodes = simulate(features, weights, 5, 20)
    objective = objective_of(features, episodes)
    value, gradient = objective.rough()(weights)
    assert value[0] == pytest.approx(log_likelihood(features.mdp, weights[0], episodes), abs=1e-3)
    assert gradient == pytest.approx(objective(weights)[1], abs=0.05)
    objective(weights)[1][:] = 0
    assert gradient == pytest.approx(objective(weights)[1], abs=0.05)


@pytest.mark.parametrize("steps", [400, 1], ids=["iterating", "factorising"])
def test_tasks_that_share_a_krylov_solve_get_the_dense_solvers_likelihoods(monkeypatch, steps):
    monkeypatch.setattr(planners, "find_pattern", lambda *_: None)
    monkeypatch.setattr(linear, "_KRYLOV_STEPS", steps)
    features = Features(random_mdp(1, None, 0.9))
    weights = np.random.default_rng(0).normal(size=(9, features.size)) * np.geomspace(1e-3, 3, 9)[:, None]
    episodes = simulate(features, weights, 2, 10)
    objective = objective_of(features, episodes)
    values, gradients = objective(weights)
    for task, own in enumerate(weights):
        shown = episodes.select(episodes.task == task)
        assert values[task] == pytest.approx(log_likelihood(features.mdp, own, shown), abs=1e-7)
    slope = differences(partial(log_likelihood, features.mdp, episodes=shown), own)
    assert gradients[-1] == pytest.approx(slope, abs=1e-5)
