import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import differences, log_likelihood, objective_of, random_mdp, simulate
from scipy import optimize, special

from mtirl_algos.tabular import (
    Features,
    LowRankNormal,
    Objective,
    Panel,
    Uncertainty,
    adapt_tasks,
    fit_mixture,
    fit_tasks,
    gather_evidence,
)
from mtirl_algos.tabular.inference import whitening
from mtirl_envs import TabularMDP
from mtirl_envs.errors import InputError

# One state and two actions: the second is taken with probability expit(weight).
COIN = Features(TabularMDP(np.ones((1, 2, 1))), np.array([[0.0], [1.0]]))


def tosses(*counts):
    """A task for each pair (heads, tails)."""
    actions = [np.repeat([1, 0], pair) for pair in counts]
    return objective_of(COIN, Panel.join([Panel(0 * a, np.arange(len(a)), 0 * a, a, [0], [0]) for a in actions]))


def population(n_tasks, spread, n_episodes, seed=0, size=6):
    rng = np.random.default_rng(seed)
    features = Features(random_mdp(seed, n_states=12, gaps=False), rng.normal(0, 0.6, (12, 3, size)))
    deviations = rng.standard_normal((n_tasks, size))
    truth = rng.normal(0, 0.7, size) + (deviations @ spread if np.ndim(spread) == 2 else deviations * spread)
    return features, truth, simulate(features, truth, n_episodes, 25, seed)


def test_a_coin_has_the_closed_form_estimate_and_standard_error():
    fit = fit_tasks(tosses((30, 10)), "single", 0)
    assert fit.converged
    assert fit.weights[0, 0] == pytest.approx(np.log(3), abs=1e-5)
    assert Uncertainty(fit).errors.absolute[0, 0] == pytest.approx(np.sqrt(1 / 30 + 1 / 10), rel=1e-4)


def test_a_coin_that_never_lands_tails_has_no_finite_estimate_until_it_has_company():
    assert not fit_tasks(tosses((30, 0)), "single", 0).converged
    fit = fit_tasks(tosses((30, 0), (25, 5), (27, 3)))
    assert fit.converged
    assert special.logit(0.85) < fit.weights[0, 0] < 5


def test_a_given_strength_multiplies_half_the_squared_distance_against_the_summed_likelihood():
    features, _, episodes = population(1, 0, 3, size=3)

    def loss(weights):
        return 4 * weights @ weights / 2 - log_likelihood(features.mdp, features.reward(weights), episodes)

    expected = optimize.minimize(loss, np.zeros(3)).x
    assert np.allclose(fit_tasks(objective_of(features, episodes), "single", 4).weights[0], expected, atol=1e-4)


def test_multitask_runs_from_single_to_joint_as_the_strength_grows():
    features, _, episodes = population(4, 0.5, 20)
    objective = objective_of(features, episodes)
    for strength, limit in [(1e-6, "single"), (1e9, "joint")]:
        fit = fit_tasks(objective, "multitask", strength)
        assert fit.converged
        assert np.allclose(fit.weights, fit_tasks(objective, limit, 0).weights, atol=1e-3)


def test_the_posterior_mean_matches_quadrature_where_it_is_far_from_the_mode():
    grid = np.linspace(-20, 20, 4001)
    expected = np.average(grid, weights=special.expit(grid) ** 20 * np.exp(-(grid**2) / 18))
    objective, prior = tosses(*[(20, 0)] * 30), LowRankNormal.diagonal(np.array([9.0]))
    assert expected - adapt_tasks(objective, prior, "mode").weights[0, 0] > 0.6
    means = adapt_tasks(objective, prior).weights
    assert means.mean() == pytest.approx(expected, abs=0.08)
    assert np.array_equal(means, adapt_tasks(objective, prior).weights)


@pytest.mark.parametrize("exact", [True, False])
def test_the_learned_prior_frees_only_the_features_on_which_tasks_differ(monkeypatch, exact):
    monkeypatch.setattr(whitening, "_MAX_EXACT_FEATURES", 256 if exact else 0)
    features, truth, episodes = population(60, np.array([0.8, 0.8, 0, 0, 0, 0]), 10)
    fit = fit_tasks(objective_of(features, episodes))
    variance = fit.prior.variance + np.square(fit.prior.factors).sum(axis=1)
    assert fit.converged
    assert variance[:2] == pytest.approx(truth.var(axis=0)[:2], rel=0.3)
    assert variance[2:].max() < 0.02
    assert fit.prior.mean == pytest.approx(truth.mean(axis=0), abs=0.1)


def test_weights_that_vary_together_become_a_factor():
    direction = np.array([1, -1, 1, 1, 0, 0]) / 2
    features, _, episodes = population(40, np.outer(np.eye(6)[0], direction) * 1.5, 10)
    factors = fit_tasks(objective_of(features, episodes)).prior.factors
    assert abs(factors[:, 0] @ direction) / np.linalg.norm(factors) > 0.98


@pytest.mark.parametrize(("n_tasks", "spread", "n_episodes"), [(2, 0.7, 10), (30, 0, 1), (30, 0.7, 1), (1000, 0.4, 1)])
def test_multitask_predicts_about_as_well_as_the_better_baseline_or_better(n_tasks, spread, n_episodes):
    scores, seeds = np.zeros(3), range(1 if n_tasks > 100 else 6)
    for seed in seeds:
        features, truth, episodes = population(n_tasks, spread, n_episodes, seed)
        train, test = (
            objective_of(features, e) for e in (episodes, simulate(features, truth, 3000 // n_tasks, 25, 99))
        )
        fits = [fit_tasks(train, method) for method in ("multitask", "single", "joint")]
        scores += [test(fit.weights)[0].sum() / 75_000 / len(seeds) for fit in fits]
    assert scores[0] > max(scores[1:]) - 0.002


@settings(max_examples=8)
@given(st.integers(0, 99), st.sampled_from(["multitask", "single", "joint"]))
def test_rescaling_features_leaves_the_learned_rewards_unchanged(seed, method):
    features, _, episodes = population(8, 0.4, 3, seed)
    units = np.array([1e-4, 1, -3, 1e5, 1, 0.1])
    weights = fit_tasks(objective_of(features, episodes), method).weights
    rescaled = fit_tasks(objective_of(Features(features.mdp, features.matrix * units), episodes), method).weights
    assert np.allclose(rescaled * units, weights, atol=1e-3)


def test_one_strength_over_wildly_different_units_is_refused():
    features, _, episodes = population(2, 0.4, 3, size=2)
    with pytest.raises(InputError, match="Rescale"):
        fit_tasks(objective_of(Features(features.mdp, features.matrix * [1e10, 1]), episodes), strength=1)


def test_a_task_unlike_all_its_sources_escapes_their_narrow_prior():
    prior = fit_tasks(tosses(*[(500, 500)] * 50)).prior
    assert adapt_tasks(tosses((270, 30)), prior, widen=True).weights[0, 0] == pytest.approx(np.log(9), abs=0.15)
    assert abs(adapt_tasks(tosses((7, 3)), prior, widen=True).weights[0, 0]) < 0.05


def test_standard_errors_of_a_hierarchy_match_inverting_its_whole_hessian():
    features, _, episodes = population(3, 0.5, 10, size=2)
    objective = objective_of(features, episodes)
    fit = fit_tasks(objective, "multitask", 5)

    def gradient(flat):
        mean, weights = flat[:2], flat[2:].reshape(3, 2)
        pull = 5 * (weights - mean)
        return np.append(pull.sum(axis=0) - mean * objective.scales**2 / 100, objective(weights)[1] - pull)

    covariance = np.linalg.inv(-differences(gradient, np.append(fit.prior.mean, fit.weights)))[2:, 2:]
    uncertainty, contrast = Uncertainty(fit), np.array([1, -2, 0, 0, -1, 2])
    assert np.allclose(uncertainty.errors.absolute.ravel(), np.sqrt(covariance.diagonal()), rtol=1e-4)
    assert uncertainty.std_error({0: contrast[:2], 2: contrast[4:]}) == pytest.approx(
        np.sqrt(contrast @ covariance @ contrast), rel=1e-4
    )


def test_intervals_cover_the_truth_about_95_times_in_100():
    covered = []
    for seed in range(8):
        features, truth, episodes = population(12, 0.4, 12, seed)
        fit = fit_tasks(objective_of(features, episodes))
        covered.append(np.abs(fit.weights - truth) < 1.96 * Uncertainty(fit).errors.absolute)
    assert 0.9 < np.mean(covered) < 0.98


@pytest.mark.parametrize("strength", ["auto", 0, 20])
@pytest.mark.parametrize("method", ["multitask", "single", "joint"])
def test_weights_that_the_data_cannot_tell_apart_get_no_finite_error(method, strength):
    features, _, episodes = population(3, 0.3, 30, size=2)
    first, second = features.matrix.T
    redundant = Features(features.mdp, np.column_stack([first, second, second, np.ones(36)]))
    uncertainty = Uncertainty(fit_tasks(objective_of(redundant, episodes), method, strength))
    assert (np.isfinite(uncertainty.errors.absolute) == [True, False, False, False]).all()
    assert uncertainty.std_error({0: np.array([0, 1, 1, 0])}) < 0.3
    assert uncertainty.std_error({0: np.array([0, 1, -1, 0])}) == np.inf


@pytest.fixture(scope="module")
def grid():
    return gym.make("mtirl/ObjectGridworld-v0").unwrapped


def test_the_posterior_mean_of_a_treasure_that_was_passed_over_matches_quadrature():
    grid = gym.make("mtirl/ObjectGridworld-v0", layout=["S..@..G"], slip=0, horizon=40).unwrapped
    features = Features(grid.mdp, grid.object_features[:, 3:])
    states, actions = np.array([3, 2, 3, 2, 1] + [0] * 35), np.array([0, 2, 0, 0, 0] + [4] * 35)
    objective = objective_of(features, Panel(0 * states, np.arange(40), states, actions, *np.zeros((2, 1), int)))
    points = np.stack(np.meshgrid(*[np.linspace(-2, 6, 161)] * 2), axis=-1).reshape(-1, 2)
    density = special.softmax(objective.repeated(len(points))(points)[0] - np.square(points - 2).sum(axis=1) / 2)
    means = adapt_tasks(objective.repeated(10), LowRankNormal.diagonal(np.ones(2), 2)).weights
    assert means.mean(axis=0) == pytest.approx(density @ points, abs=0.1)


def test_a_treasure_that_a_task_never_visits_gets_a_wide_interval(grid):
    features = Features(grid.mdp)
    episodes = simulate(features, [grid.state_rewards(task) for task in ("silver", "gold", "both")], 50)
    errors = Uncertainty(fit_tasks(objective_of(features, episodes))).errors
    silver, gold = 8 * 9 + 6, 6
    assert errors.relative[[0, 1], [silver, gold]].max() < 0.2 < 0.5 < errors.relative[[0, 1], [gold, silver]].min()
    assert np.isinf(errors.absolute).all()


@pytest.mark.parametrize("tasks", [("silver", "gold"), ("gold",)])
def test_clusters_find_how_many_kinds_of_demonstrator_there_are(grid, tasks):
    features = Features(grid.mdp)
    episodes = simulate(features, [grid.state_rewards(task) for task in tasks], 60)
    mixture = fit_mixture(gather_evidence(features, episodes.apart()), "auto", np.random.default_rng(0))
    assert len(mixture.shares) == len(tasks)
    agreement = np.mean(mixture.memberships.argmax(axis=1) == episodes.task)
    assert max(agreement, 1 - agreement) >= 0.95


@pytest.mark.parametrize("method", ["single", "joint"])
@pytest.mark.parametrize("costly", [True, False])
def test_a_search_from_another_fit_ends_where_one_from_nothing_does(monkeypatch, method, costly):
    features, _, episodes = population(4, np.full(6, 0.3), 40)
    whole = fit_tasks(objective_of(features, episodes), "joint")
    half = episodes.select(np.arange(len(episodes)) % 2 == 0)
    expected = fit_tasks(objective_of(features, half), method).weights
    monkeypatch.setattr(Objective, "is_costly", costly)
    assert fit_tasks(objective_of(features, half), method, joint=whole).weights == pytest.approx(expected, abs=0.01)
