import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import (
    decisions,
    dense,
    features_table,
    log_policy,
    public_data,
    random_mdp,
    subjects,
    transitions_table,
)
from scipy.special import logsumexp

import mtirl_algos
from mtirl_envs import TabularMDP
from mtirl_envs.errors import InputError

ACTIONS = ["0", "1", "2"]


def fitted(horizon=None, gaps=True, length=6, **options):
    mdp, values = random_mdp(1, horizon, gaps=gaps), np.random.default_rng(0).normal(size=(6, 3, 2))
    values[-1] *= not gaps
    mdp = TabularMDP(mdp.transitions, [0.7, 0.3, 0, 0, 0, 0], horizon, 0.9)
    table = decisions(mdp, [values @ [1, -1], values @ [0, 1]], 40, length).drop(columns="after")
    return (
        mtirl_algos.fit(
            table, transitions_table(mdp), features_table(values), horizon=horizon, discount=0.9, **options
        ),
        table,
        values,
    )


def expected_counts(mdp, reward, start, length):
    policy, mass, counts = np.exp(log_policy(mdp, reward)) * mdp.available, start, 0
    for step in range(length):
        moves = mass[:, None] * policy[step % len(policy)]
        counts, mass = counts + moves.sum(axis=0), np.tensordot(moves, dense(mdp))
    return counts


@pytest.mark.parametrize("horizon", [None, 6])
def test_predictions_are_a_dense_solvers_policy(horizon):
    model, table, values = fitted(horizon)
    found = model.predict(table.sample(frac=1, random_state=0))
    policies = np.array([np.exp(log_policy(model.domain.mdp, values @ row)) for row in model.fit.weights])
    expected = policies[table["task"], table["step"] % policies.shape[1], table["state"]]
    np.testing.assert_allclose(found[ACTIONS], expected, atol=1e-9)
    assert (found[list(table)].astype(int) == table).all(axis=None)


@pytest.mark.parametrize("cluster_by", ["episode", "task"])
def test_a_mixtures_predictions_multiply_to_its_likelihood(cluster_by):
    model, table, _ = fitted(clusters=2, cluster_by=cluster_by)
    found = model.predict(table)
    chosen = found[ACTIONS].to_numpy()[range(len(found)), found["action"].astype(int)]
    assert np.log(chosen).sum() == pytest.approx(model.score(table).prod(axis=1).sum())


@pytest.mark.parametrize(("horizon", "gaps"), [(None, False), (None, True), (6, True)])
def test_simulated_episodes_begin_and_last_as_the_datas_did_and_choose_as_the_policy_does(tmp_path, horizon, gaps):
    model, table, values = fitted(horizon, gaps)
    mtirl_algos.save_model(model, tmp_path)
    made = mtirl_algos.load_model(tmp_path).simulate(20_000, task=1)
    assert made.equals(model.simulate(20_000, task=1)) and not made.equals(model.simulate(20_000, task=1, seed=1))
    start = np.bincount(table.query("task == 1 and step == 0")["state"], minlength=6) / 40
    assert np.bincount(made.query("step == 0")["state"].astype(int), minlength=6) / 20_000 == pytest.approx(start)
    expected = expected_counts(model.domain.mdp, values @ model.fit.weights[1], start, 6)
    assert np.bincount(made["action"].astype(int)) / 20_000 == pytest.approx(expected, abs=0.03)
    assert set(made["task"]) == {"1"} and made["step"].max() == 5
    assert model.simulate(3, length=2).groupby("task")["episode"].nunique().tolist() == [3, 3]


def test_late_entrants_enter_late_again():
    model, table, values = fitted(6, gaps=False)
    late = table.query("step >= 2 * task").eval("step = step + 1")
    made = mtirl_algos.fit(late, model.domain.mdp, values).simulate()
    assert made.groupby("task")["step"].agg(["min", "max"]).to_numpy().tolist() == [[1, 6], [3, 6]]


def test_fitting_a_simulation_of_short_episodes_recovers_the_spread_that_the_estimates_lack():
    (table, mdp, values), _, _ = subjects(600, 1, 6, spread=0.8)
    model = mtirl_algos.fit(table, mdp, values)
    truth, found = (one.population_table() for one in (model, mtirl_algos.fit(model.simulate(3), mdp, values)))
    assert (np.abs(found["estimate"] - truth["estimate"]) < 0.12).all()
    assert (model.weights.std().to_numpy() < 0.8 * truth.query("term == 'sd'")["estimate"]).all()


@settings(max_examples=10)
@given(st.sampled_from([None, 6]), st.sampled_from(["transitions", "features", "weights"]), st.integers(0, 99))
def test_a_counterfactuals_changes_are_a_dense_solvers(horizon, what, seed):
    (model, table, values), rng = fitted(horizon), np.random.default_rng(seed)
    old = mdp = model.domain.mdp
    weights, new_values, given = model.fit.weights[0], values, {"f1": 2.0}
    if what == "transitions":
        mdp = TabularMDP(rng.dirichlet(np.ones(6), (6, 3)) * old.available[..., None], None, horizon, 0.9)
        given = transitions_table(mdp)
    elif what == "features":
        given = features_table(new_values := values * rng.normal(size=(6, 3, 1)))
    new_weights = [weights[0], 2.0] if what == "weights" else weights
    found = model.counterfactual(**{what: given}).changes_table(task=0)
    start = np.bincount(table.query("task == 0 and step == 0")["state"], minlength=6) / 40
    for column, world, reward in [("before", old, values @ weights), ("after", mdp, new_values @ new_weights)]:
        counts, value = expected_counts(world, reward, start, 6), np.zeros(6)
        for _ in range(horizon or 300):
            q = np.where(world.available, reward + 0.9 * dense(world) @ value, -1e300)
            value = np.where(world.terminal, 0, logsumexp(q, axis=1))
        assert found[column].tolist() == pytest.approx([*counts / counts.sum(), counts.sum(), start @ value], abs=1e-8)


def test_a_changes_error_is_its_scatter_over_data_sets():
    (_, mdp, values), _, _ = subjects(1, 1, 1)
    tables = []
    for seed in range(60):
        table = decisions(TabularMDP(mdp.transitions, np.eye(8)[0], None, 0.9), [values @ [1, -0.5]], 20, 20, seed)
        model = mtirl_algos.fit(table.drop(columns="after"), mdp, values, errors="classical")
        tables.append(model.counterfactual(weights={0: lambda weight: 2 * weight}).changes_table().drop(index=3))
    scatter = np.std([table["change"] for table in tables], axis=0)
    assert np.mean([table["std_error"] for table in tables], axis=0) == pytest.approx(scatter, rel=0.25)


def test_a_change_that_rests_on_a_weight_that_is_not_identified_has_no_finite_error():
    model, table, _ = fitted(gaps=False)
    model = mtirl_algos.fit(table, model.domain.mdp)
    moved = model.counterfactual(random_mdp(5, gaps=False)).changes_table()
    assert np.isfinite(moved["std_error"]).all()
    assert np.isinf(model.counterfactual(weights={0: 0}).changes_table()["std_error"][:3]).all()


def test_every_form_of_weights_gives_the_same_model_and_leaves_the_first_alone(tmp_path):
    model = fitted()[0]
    before, wanted = model.weights.copy(), model.weights.assign(f0=[3.0, 4.0])
    model.weights_table().assign(weight=wanted.to_numpy().ravel()).to_csv(tmp_path / "weights.csv")
    for form in (wanted, wanted[["f0"]][::-1], wanted.to_numpy(), {"F0": [3, 4]}, tmp_path / "weights.csv"):
        pd.testing.assert_frame_equal(model.counterfactual(weights=form).weights, wanted)
    twice = model.counterfactual(weights={"f0": [1.5, 2]}).counterfactual(weights={"f0": lambda weight: 2 * weight})
    pd.testing.assert_frame_equal(twice.changes_table(), model.counterfactual(weights=wanted).changes_table())
    mtirl_algos.save_model(twice, tmp_path)
    assert mtirl_algos.load_model(tmp_path).simulate(task=0).equals(twice.simulate(task=0))
    assert model.weights.equals(before)


def test_bad_requests_are_refused_with_their_cause():
    model, table, _ = fitted(6)
    for call, message in [
        (lambda: model.simulate(0), "n_episodes must be"),
        (lambda: model.simulate(10**7), "limit is 100,000,000"),
        (lambda: model.simulate(length=7), "past the horizon of 6"),
        (lambda: model.simulate(task="x"), "Unknown task 'x'"),
        (lambda: model.changes_table(), "Only a counterfactual"),
        (lambda: model.counterfactual(weights={"f9": 1}), "Unknown feature 'f9'"),
        (lambda: model.counterfactual(weights={"f0": np.nan}), "f0 must be finite"),
        (lambda: model.counterfactual(weights=[1, 2, 3]), r"shape \(2, 2\)"),
        (lambda: model.counterfactual(random_mdp(1, gaps=False)), "for which the model has no features"),
        (lambda: model.counterfactual(weights={"f0": 1}).score(table.assign(task=table["task"] + 5)), "no population"),
        (lambda: model.counterfactual(weights={"f0": 1}).population_table(), "it is a counterfactual"),
    ]:
        with pytest.raises(InputError, match=message):
            call()


def test_the_buses_replacements_as_their_cost_doubles_are_a_dense_solvers():
    data = public_data("bus_engines")
    demos = pd.read_csv(data / "demos.csv").query("task <= 'group4'")
    model = mtirl_algos.fit(
        demos, data / "transitions.csv", data / "features.csv", discount=0.9999, method="joint", strength=0
    )
    found = model.counterfactual(weights={"replacement_cost": lambda cost: 2 * cost}).changes_table(length=240).loc[1]
    moves, values = dense(model.domain.mdp), model.features.matrix.reshape(-1, 2, 2)
    first = demos.sort_values("step").groupby(["task", "episode"])["state"].first()
    for column, factor in [("before", 1), ("after", 2)]:
        reward, value = values @ (model.fit.weights[0] * [factor, 1]), np.zeros(len(moves))
        for _ in range(30):
            q = reward + 0.9999 * moves @ value
            policy = np.exp(q - logsumexp(q, axis=1, keepdims=True))
            chain = np.einsum("sa,san->sn", policy, moves)
            value += np.linalg.solve(np.eye(len(moves)) - 0.9999 * chain, logsumexp(q, axis=1) - value)
        mass, total = np.bincount(first, minlength=len(moves)) / len(first), 0
        for _ in range(240):
            total, mass = total + mass @ policy[:, 1], mass @ chain
        assert 12 * found[column] == pytest.approx(total / 20, abs=1e-8)
    assert found["low"] < found["change"] < found["high"] < 0
