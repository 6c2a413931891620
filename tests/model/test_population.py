import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import SAMPLE, decisions, differences, log_likelihood, log_marginal, normal_nodes, subjects
from scipy import optimize, special

import mtirl_algos
from mtirl_algos.reporting.remarks import remarks
from mtirl_algos.tabular import soft_policy
from mtirl_algos.tabular.inference import posterior, shared_draws
from mtirl_envs import TabularMDP
from mtirl_envs.errors import InputError

FILES = [SAMPLE / f"{name}.csv" for name in ("demos", "transitions", "features")]


def terms(model):
    return model.population_table().set_index(["term", "feature"])


def root_of(prior):
    return np.linalg.cholesky(np.diag(prior.variance) + prior.factors @ prior.factors.T)


@pytest.fixture
def as_panel(monkeypatch):
    monkeypatch.setattr(shared_draws, "_LEAST_COST", 0)
    monkeypatch.setattr(shared_draws, "_LEAST_COST_PER_DECISION", 0)


@pytest.fixture(scope="module")
def mixed_logit():
    """Data at a discount of 0, and their maximum likelihood by quadrature: means, slopes of group b, and deviations.

    Also their standard errors, from the Hessian and from the outer products of the subjects' scores.
    """
    inputs, people, _ = subjects(400, 1, 10, discount=0, spread=0.8, effect=(0.6, 0))
    (table, _, values), (points, weights) = inputs, normal_nodes(12)
    counts = np.zeros((400, *values.shape[:2]))
    np.add.at(counts, (table["task"], table["state"], table["action"]), 1)

    def log_marginals(x):
        found = []
        for group in (0, 1):
            logs = special.log_softmax(values @ (x[:2] + group * x[2:4] + points * x[4:]).T, axis=1)
            found.append(special.logsumexp(np.tensordot(counts[group::2], logs), axis=1, b=weights))
        return np.concatenate(found)

    def loss(x):
        return -log_marginals(x).sum()

    best = optimize.minimize(loss, [0, 0, 0, 0, 1, 1]).x
    hessian = differences(lambda x: optimize.approx_fprime(x, loss, 1e-5), best, 1e-2)
    scores = optimize.approx_fprime(best, log_marginals, 1e-6)
    errors = [np.sqrt(np.linalg.inv(information).diagonal()) for information in (hessian, scores.T @ scores)]
    return inputs, people[["task", "group"]], best, *errors


@pytest.mark.parametrize("panel", [False, True])
def test_means_slopes_and_spreads_match_a_mixed_logit_by_quadrature(request, mixed_logit, tmp_path, panel):
    if panel:
        request.getfixturevalue("as_panel")
    inputs, people, expected, errors, by_scores = mixed_logit
    model = mtirl_algos.fit(*inputs, covariates=people)
    found = terms(model).loc[["mean", "group[b]", "sd"]]
    assert model.converged and bool(model.fit.population.simulated) == panel
    assert (np.abs(found["estimate"] - expected) < errors / 2).all()
    if panel:
        low, high = np.sqrt(expected[4:] ** 2 + np.outer([-1.96, 1.96], 2 * expected[4:] * by_scores[4:]))
        errors = [*by_scores[:4], *(high - low) / 2 / 1.96]
    assert found["std_error"].tolist() == pytest.approx(errors, rel=0.2)
    mtirl_algos.save_model(model, tmp_path)
    loaded = mtirl_algos.load_model(tmp_path)
    pd.testing.assert_frame_equal(loaded.population_table(), model.population_table(), rtol=1e-4)
    pd.testing.assert_frame_equal(loaded.weights_table(), model.weights_table(), rtol=1e-2)


def test_a_panel_of_subjects_who_are_alike_is_seldom_found_to_differ(as_panel):
    models = [mtirl_algos.fit(*subjects(150, 1, 10, seed, spread=0)[0]) for seed in range(12)]
    found = pd.concat([terms(model).loc["sd"] for model in models])
    assert all(model.fit.population.simulated for model in models)
    assert (found["low"] > 0).sum() <= 1 and found["high"].median() < 0.5


def test_a_covariate_without_an_effect_is_seldom_found_to_have_one_and_a_real_one_is_covered():
    covered = []
    for seed in range(25):
        inputs, people, _ = subjects(20, 2, 20, seed, effect=(0.8, 0))
        found = terms(mtirl_algos.fit(*inputs, covariates=people)).loc[["age", "group[b]"]]
        covered.append((found["low"] < [0, 0, 0.8, 0]) & (found["high"] > [0, 0, 0.8, 0]))
    assert 0.89 <= np.mean(covered) < 1


def test_under_a_given_strength_the_slopes_are_those_of_the_joint_maximum():
    (table, mdp, values), people, _ = subjects(6, 3, 20, discount=0)
    age, counts = (people["age"] - people["age"].mean()).to_numpy(), np.zeros((6, *values.shape[:2]))
    np.add.at(counts, (table["task"], table["state"], table["action"]), 1)

    def loss(x):
        weights = x[4:].reshape(6, 2)
        logs = special.log_softmax(np.einsum("sad,kd->ksa", values, weights), axis=2)
        return 4 * np.square(weights - x[:2] - np.outer(age, x[2:4])).sum() / 2 - np.vdot(counts, logs)

    model = mtirl_algos.fit(table, mdp, values, covariates=people[["task", "age"]], strength=4)
    found = [*terms(model).loc[["mean", "age"], "estimate"], *model.weights.to_numpy().ravel()]
    assert found == pytest.approx(optimize.minimize(loss, np.zeros(16)).x, rel=0.03, abs=2e-3)


@settings(max_examples=5)
@given(st.floats(0.01, 1000), st.floats(-1e4, 1e4))
def test_a_covariates_units_and_a_groups_names_change_only_how_the_slopes_read(factor, offset):
    inputs, people, _ = subjects(12, 3, 20, effect=(0.8, 0))
    other = people.assign(age=people["age"] * factor + offset, group=people["group"].replace({"a": "z"}))
    first, second = (mtirl_algos.fit(*inputs, covariates=table) for table in (people, other))
    np.testing.assert_allclose(second.weights, first.weights, atol=1e-3)
    np.testing.assert_allclose(terms(second).loc["age"] * factor, terms(first).loc["age"], atol=1e-4)
    np.testing.assert_allclose(-terms(second).loc["group[z]", "low"], terms(first).loc["group[b]", "high"], atol=1e-3)


@pytest.mark.parametrize("panel", [False, True])
def test_a_new_subject_is_scored_by_its_mean_likelihood_over_its_own_groups_population(request, panel):
    if panel:
        request.getfixturevalue("as_panel")
    (table, mdp, values), people, _ = subjects(140, 2, 5, discount=0.5, effect=(1.5, 0))
    people = people[["task", "group"]]
    model = mtirl_algos.fit(table.query("task < 70"), mdp, values, covariates=people[:70])
    with pytest.raises(InputError, match="no whole row of covariates for 70, 71"):
        model.score(table)
    scores, prior = model.score(table, covariates=people[70:]), model.fit.prior
    assert scores["new"].tolist() == [False] * 70 + [True] * 70
    for task in (70, 71):
        mean = prior.mean + task % 2 * prior.slopes[0]
        expected = log_marginal(table.query(f"task == {task}"), mdp, values, mean, root_of(prior))
        assert 10 * scores.loc[str(task), "log_likelihood"] == pytest.approx(expected, abs=0.03)
    predicted = model.predict(table.query("task == 71"), covariates=people)
    chosen = predicted[["0", "1", "2"]].to_numpy()[range(10), predicted["action"].astype(int)]
    assert np.log(chosen).sum() == pytest.approx(expected, abs=0.05)


def test_the_same_few_decisions_are_read_by_each_new_subjects_covariates():
    (table, mdp, values), people, _ = subjects(40, 3, 20, effect=(2, 0), spread=0.2)
    model = mtirl_algos.fit(table, mdp, values, covariates=people[["task", "group"]])
    twins = pd.concat([table[:2].assign(task=name) for name in "xy"])
    adapted = model.adapt(twins, covariates=pd.DataFrame({"task": ["x", "y"], "Group": ["A", "b"]}))
    assert adapted.weights["0"].tolist() == pytest.approx([1, 3], abs=0.4)
    assert mtirl_algos.held_out(adapted, twins).by_task["joint"].nunique() == 2


def test_weights_that_only_compare_have_no_mean_of_their_own_but_a_centred_one():
    model = mtirl_algos.fit(*FILES[:2])
    raw, centred = (model.population_table(flag).query("term == 'mean'") for flag in (False, True))
    assert np.isinf(raw["std_error"]).all() and (centred["std_error"] < 0.5).all()
    assert centred["estimate"].tolist() == pytest.approx(raw["estimate"] - raw["estimate"].mean())


def test_one_reward_for_all_has_only_a_mean_and_tasks_fitted_alone_have_no_population():
    joint = mtirl_algos.fit(*FILES, method="joint")
    expected = joint.weights_table()[["weight", "std_error"]][:5]
    np.testing.assert_allclose(terms(joint).loc["mean", ["estimate", "std_error"]], expected)
    with pytest.raises(InputError, match="has a population"):
        mtirl_algos.fit(*FILES, method="single").population_table()


@pytest.mark.parametrize("options", [{"method": "joint"}, {"method": "single"}, {"strength": 0}, {"clusters": 2}])
def test_covariates_without_a_shared_mean_are_refused(options):
    inputs, people, _ = subjects(8, 1, 5)
    with pytest.raises(InputError, match="Covariates move"):
        mtirl_algos.fit(*inputs, covariates=people, **options)


def test_one_rewards_robust_errors_are_the_sandwich_over_subjects_and_its_classical_ones_the_hessians():
    (table, mdp, values), _, _ = subjects(200, 2, 20, discount=0.5, spread=1)
    robust, classical = (
        mtirl_algos.fit(table, mdp, values, method="joint", strength=0, errors=kind) for kind in ("robust", "classical")
    )
    best, episodes = robust.fit.weights[0], robust.training.episodes

    def by_subject(weights):
        logs = np.log(soft_policy(mdp, values @ weights))[episodes.state, episodes.action]
        return np.bincount(episodes.task[episodes.episode], logs)

    scores = np.array([(by_subject(best + step) - by_subject(best - step)) / 2e-4 for step in 1e-4 * np.eye(2)])
    bread = np.linalg.inv(
        -differences(lambda w: differences(lambda x: log_likelihood(mdp, values @ x, episodes), w, 1e-3), best, 1e-3)
    )
    assert classical.weights_table()["std_error"][:2].tolist() == pytest.approx(np.sqrt(bread.diagonal()), rel=1e-3)
    sandwich = np.sqrt((bread @ scores @ scores.T @ bread).diagonal())
    assert robust.weights_table()["std_error"][:2].tolist() == pytest.approx(sandwich, rel=0.02)
    assert (sandwich > 1.5 * np.sqrt(bread.diagonal())).all()


@pytest.mark.parametrize("n_episodes", [10, 1])
def test_saying_every_decision_four_times_halves_only_the_classical_errors(tmp_path, n_episodes):
    rng, coin = np.random.default_rng(0), (TabularMDP(np.ones((1, 2, 1))), np.array([[0.0], [1.0]]))
    table = pd.DataFrame(
        np.indices((12, n_episodes, 400 // n_episodes)).reshape(3, -1)[:2].T, columns=["task", "episode"]
    )
    table = table.assign(state=0, action=(rng.random(len(table)) < 0.2 + 0.05 * table["task"]) * 1)
    once, sticky = table, table.loc[table.index.repeat(4)]
    honest = mtirl_algos.fit(once, *coin, method="single", errors="classical").weights_table()["std_error"]
    for errors, ratio in [("classical", 0.5), ("robust", 1)]:
        mtirl_algos.save_model(mtirl_algos.fit(sticky, *coin, method="single", errors=errors), tmp_path)
        found = mtirl_algos.load_model(tmp_path).weights_table()["std_error"]
        assert (found / honest).mean() == pytest.approx(ratio, rel=0.15)


def ring(n_tasks, n_episodes, discount):
    states, rng = np.arange(12), np.random.default_rng(0)
    moves = np.stack([np.eye(12)[(states + move) % 12] for move in (-1, 0, 1)], axis=1) * 0.9 + 0.1 / 12
    values = rng.normal(0, 0.7, (12, 3))
    rewards = rng.normal([1, -1, 0.5], 0.3, (n_tasks, 3)) @ values.T
    return (
        decisions(TabularMDP(moves, discount=discount), rewards, n_episodes, 20).drop(columns="after"),
        TabularMDP(moves),
        values,
    )


def test_the_discount_and_its_interval_are_those_of_the_profile_likelihood(tmp_path):
    inputs = ring(1, 300, 0.8)
    options = {"strength": 0, "errors": "classical"}
    model = mtirl_algos.fit(*inputs, discount="auto", **options)
    estimate, _, low, high = model.discount_interval
    profile = [
        6000 * mtirl_algos.fit(*inputs, discount=one, **options).score(inputs[0])["log_likelihood"].item()
        for one in (estimate, low, high, estimate - 0.02, estimate + 0.02)
    ]
    assert low < 0.8 < high and model.domain.mdp.discount == estimate
    assert profile[0] - np.array(profile[1:3]) == pytest.approx([1.92, 1.92], abs=0.1) and np.argmax(profile) == 0
    assert "estimated as 0." in remarks(mtirl_algos.write_results(model, tmp_path))[0]
    assert mtirl_algos.load_model(tmp_path).discount_interval == model.discount_interval
    known = mtirl_algos.fit(*inputs, discount=estimate, **options)
    assert (model.weights_table()["std_error"] > known.weights_table()["std_error"]).all()


def test_a_population_tells_its_discount():
    found = mtirl_algos.fit(*ring(6, 60, 0.8), discount="auto").discount_interval
    assert 0.6 < found.low < 0.8 < found.high < 0.95


def test_where_choices_change_nothing_the_report_says_that_the_data_cannot_tell_the_discount(tmp_path):
    table = pd.DataFrame({"state": 0, "action": [0, 1, 1] * 20})
    model = mtirl_algos.fit(table, TabularMDP(np.ones((1, 2, 1))), np.array([[0.0], [1.0]]), discount="auto")
    mtirl_algos.write_results(model, tmp_path)
    assert model.discount_interval[::3] == (0.95, 0.9999) and model.discount_interval.low == 0
    assert "The data cannot tell the discount" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_clusters_by_task_keep_each_subject_whole_and_remember_where_it_belongs(tmp_path):
    (table, mdp, values), _, _ = subjects(30, 12, 4, effect=(-2, 1), spread=0)
    split = mtirl_algos.fit(table, mdp, values, clusters=2).clusters_table()
    model = mtirl_algos.fit(table, mdp, values, clusters="auto", cluster_by="task")
    for found, whole in [(split, False), (model.clusters_table(), True)]:
        assert (found.query("probability > 0.5").groupby("task")["cluster"].nunique() == 1).all() == whole
    assert len(model.tasks) == 2 and len(set(model.members.probabilities.argmax(axis=1) ^ np.arange(30) % 2)) == 1
    mtirl_algos.write_results(model, tmp_path, mtirl_algos.held_out(model, folds=2))
    loaded, own = mtirl_algos.load_model(tmp_path), table.query("task == 0")
    scores = loaded.score(pd.concat([own, own.assign(task=99)]))
    assert scores["new"].tolist() == [False, True]
    assert -48 * scores["log_likelihood"].diff().iloc[1] == pytest.approx(np.log(2), abs=0.01)


def test_a_posterior_mean_is_the_same_for_every_seed_or_has_not_converged(monkeypatch):
    coin = TabularMDP(np.ones((1, 2, 1))), np.array([[0.0], [1.0]])
    model = mtirl_algos.fit(pd.DataFrame({"state": 0, "action": [0, 1]}), *coin, method="single", strength=1 / 25)
    heads, grid = pd.DataFrame({"state": 0, "action": [1] * 50}), np.linspace(-30, 30, 6001)
    density = special.expit(grid) ** 50 * np.exp(-(grid**2) / 50)
    mean = np.average(grid, weights=density)
    deviation = np.average((grid - mean) ** 2, weights=density) ** 0.5
    adapted = [model.adapt(heads, seed=seed) for seed in range(12)]
    assert all(one.converged for one in adapted)
    assert np.sqrt(np.mean([(one.fit.weights.item() - mean) ** 2 for one in adapted])) < 0.15 * deviation
    monkeypatch.setattr(posterior, "MONTE_CARLO_ERROR", 1e-4)
    monkeypatch.setattr(posterior, "_ROUNDS", (16, 16))
    assert not model.adapt(heads).converged


def test_a_model_prints_in_a_few_lines_and_keeps_names_as_text_in_a_notebook():
    (table, mdp, values), people, _ = subjects(50, 1, 20)
    model = mtirl_algos.fit(table, mdp, values, covariates=people.rename(columns={"age": "<b>"}))
    assert "50 tasks" in str(model) and "group[b]" in str(model) and len(str(model).splitlines()) < 15
    assert "<b>" not in model._repr_html_() and "&lt;b&gt;" in model._repr_html_()
    assert len(str(mtirl_algos.fit(table, mdp, "state-action", method="single")).splitlines()) < 32
