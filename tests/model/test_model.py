"""Terminal states, the discount, outliers and dynamics by task, through `fit`."""

import numpy as np
import pandas as pd
import pytest
from reference import decisions, features_table, grid_moves, log_policy, mtirl, random_mdp, transitions_table

import mtirl_algos
from mtirl_algos.tabular import soft_values
from mtirl_envs import TabularMDP, as_mdp
from mtirl_envs.errors import InputError

FORK = pd.DataFrame({"state": "fork", "action": ["l", "r"], "next_state": ["cheese", "water"], "probability": 1})
CHOICES = pd.DataFrame({"episode": range(100), "state": "fork", "action": ["l"] * 80 + ["r"] * 20})


@pytest.mark.parametrize(
    "features",
    [
        pd.DataFrame({"state": ["fork", "cheese"], "food": [0, 1]}),
        pd.DataFrame({"state": ["fork", "fork", "cheese"], "action": ["l", "r", None], "food": [0, 0, 1]}),
        pd.DataFrame({"state": ["fork", "fork", "cheese"], "action": ["l", "r", "r"], "food": [0, 0, 1]}),
        np.array([[[1], [1]], [[0], [0]], [[0], [5]]]),
    ],
)
@pytest.mark.parametrize("timing", [{}, {"horizon": 1}, {"horizon": 3}, {"discount": 0.5}])
@pytest.mark.parametrize("objective", ["likelihood", "feature_matching"])
def test_arriving_pays_a_terminal_states_features_once(features, timing, objective):
    model = mtirl_algos.fit(CHOICES, FORK, features, strength=0, objective=objective, **timing)
    assert model.fit.weights.item() == pytest.approx(np.log(80 / 20) / timing.get("discount", 1), abs=1e-4)


def test_state_features_tell_two_exits_apart():
    found = mtirl_algos.fit(CHOICES, FORK, discount=1, strength=0).contrast("cheese", "water")
    assert found[:2] == pytest.approx([np.log(4), np.sqrt(1 / 80 + 1 / 20)], abs=1e-4)


def test_undiscounted_values_have_the_closed_form():
    """Stay and pay 1, or leave and pay 2: V = log(exp(V − 1) + exp(−2))."""
    mdp = TabularMDP([[[1, 0], [0, 1]], [[0, 0], [0, 0]]], discount=1)
    assert soft_values(mdp, [[-1, -2], [0, 0]])[0] == pytest.approx(-2 - np.log(1 - np.exp(-1)), abs=1e-7)
    with pytest.raises(InputError, match="where episodes end"):
        TabularMDP(np.ones((1, 2, 1)), discount=1)


def walkers(discount):
    moves, values = grid_moves(6, slip=0.1), np.c_[np.ones(36), np.arange(36) % 4 == 1]
    moves[35] = values[35] = 0
    mdp = TabularMDP(moves, np.eye(36)[0], discount=discount)
    return decisions(mdp, [values @ [-2, -1]] * 3, 100, 300).drop(columns="after"), mdp, values


@pytest.mark.parametrize("discount", [1, 0.95])
def test_where_episodes_end_the_evidence_chooses_the_discount(tmp_path, discount):
    demos, mdp, values = walkers(discount)
    for transitions in (transitions_table(mdp), TabularMDP(mdp.transitions)):
        model = mtirl_algos.fit(demos, transitions, values)
        assert model.domain.mdp.discount == discount
        assert model.weights.mean().tolist() == pytest.approx([-2, -1], abs=0.15)
    demos.to_csv(tmp_path / "demos.csv", index=False)
    transitions_table(mdp).to_csv(tmp_path / "moves.csv", index=False)
    features_table(values).to_csv(tmp_path / "features.csv", index=False)
    files = ["--transitions", tmp_path / "moves.csv", "--features", tmp_path / "features.csv", "--out", tmp_path]
    assert f"The discount is {discount}" in mtirl("fit", tmp_path / "demos.csv", *files)
    assert "The evidence favours it" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert mtirl_algos.load_model(tmp_path).adapt(demos[:9]).domain.mdp.discount == discount


@pytest.mark.parametrize("clusters", [None, 1])
def test_intervals_cover_both_discounts_where_the_data_cannot_tell(tmp_path, clusters):
    """One choice between two exits shows only the discounted difference, which is log 4."""
    moves = np.zeros((3, 2, 3))
    moves[0, :, 1:] = np.eye(2)
    demos = pd.DataFrame({"episode": range(100_000), "state": 0, "action": np.arange(100_000) % 5 == 0}).astype(int)
    model = mtirl_algos.fit(demos, TabularMDP(moves), np.eye(3)[:, 1:2], clusters=clusters)
    mtirl_algos.save_model(model, tmp_path)
    for one in (model, mtirl_algos.load_model(tmp_path), model.adapt(demos, "mode")):
        found = one.contrast(0)
        assert 1.2 < found.low < np.log(4) < np.log(4) / 0.95 < found.high < 1.6
        assert one.weights_table()["std_error"].item() == pytest.approx(found.std_error)
    assert mtirl_algos.fit(demos, TabularMDP(moves), np.eye(3)[:, 1:2], discount=1).contrast(0).high < 1.41


def test_a_discount_that_was_given_or_episodes_that_never_end_leave_no_choice():
    demos, mdp, values = walkers(1)
    plain = TabularMDP(mdp.transitions)
    for rows, transitions, settings in [
        (demos, plain, {"discount": 0.95}),
        (demos, as_mdp(plain, discount=0.95), {}),
        (demos.query("step < 3"), plain, {}),
    ]:
        assert mtirl_algos.fit(rows, transitions, values, **settings).domain.mdp.discount == 0.95


def population(change, n_odd, seed):
    rng, mdp = np.random.default_rng(seed), random_mdp(seed, discount=0.9, n_states=10, gaps=False)
    values, truth = rng.normal(0, 0.5, (10, 3, 4)), np.tile([1.0, -1, 0.5, 0], (30, 1))
    truth[:n_odd] = change(truth[:n_odd])
    demos = decisions(mdp, [values @ row for row in truth], 10, 30, seed)
    return mtirl_algos.fit(demos, mdp, features_table(values)), truth


@pytest.mark.parametrize(("change", "n_odd"), [(np.negative, 1), (np.negative, 4), (lambda w: w + np.eye(4)[3] * 2, 1)])
def test_outliers_are_marked_and_not_shrunk_and_the_others_still_pool(change, n_odd):
    covered = []
    for seed in range(4):
        model, truth = population(change, n_odd, seed)
        errors = np.abs(model.fit.weights - truth)
        assert model.outliers == list(map(str, range(n_odd)))
        assert errors[:n_odd].max() < 0.7 and np.median(errors[n_odd:]) < 0.05
        covered.append(errors[:n_odd] < 1.96 * model.uncertainty.errors.absolute[:n_odd])
    assert np.mean(covered) >= 0.85


def test_a_population_without_outliers_has_none_and_one_with_them_says_so(tmp_path):
    assert not any(population(np.negative, 0, seed)[0].outliers for seed in range(3))
    model, _ = population(np.negative, 1, 0)
    assert mtirl_algos.write_results(model, tmp_path)["outliers"] == mtirl_algos.load_model(tmp_path).outliers == ["0"]
    assert "0 (outlier)" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("settings", [{}, {"method": "joint"}, {"method": "single", "strength": 2}, {"clusters": 2}])
@pytest.mark.parametrize("estimated", [False, True])
def test_a_saved_model_keeps_its_standard_errors(tmp_path, settings, estimated):
    mdp, values = random_mdp(0, gaps=False), np.random.default_rng(0).normal(size=(6, 2))
    demos = decisions(mdp, [values @ [1, 0]] * 7 + [values @ [-2, 1]], 8, 30)
    model = mtirl_algos.fit(demos, None if estimated else mdp, features_table(values), **settings)
    for one in (model, model.adapt(demos.query("task > 5"))):
        mtirl_algos.save_model(one, tmp_path)
        loaded, (first, *_, last) = mtirl_algos.load_model(tmp_path), one.tasks
        assert np.isfinite(one.weights_table()["std_error"]).all()
        pd.testing.assert_frame_equal(loaded.weights_table(), one.weights_table())
        assert loaded.contrast("f0", task=first, other_task=last) == pytest.approx(
            one.contrast("f0", task=first, other_task=last)
        )


@pytest.fixture(scope="module")
def worlds():
    """Three tasks with one reward, each in its own dynamics with its own available actions."""
    mdps, values = {task: random_mdp(seed, discount=0.9) for seed, task in enumerate("abc")}, np.eye(6)[:, :2]
    demos = pd.concat([decisions(mdp, [values @ [1, -1]], 300, 20).assign(task=task) for task, mdp in mdps.items()])
    table = pd.concat([transitions_table(mdp).assign(task=task) for task, mdp in mdps.items()])
    return mdps, demos, table, values


@pytest.mark.parametrize("form", ["mapping", "mapping of tables", "column"])
@pytest.mark.parametrize("kind", ["table", "state", "state-action"])
def test_each_task_is_fitted_scored_and_saved_in_its_own_dynamics(tmp_path, worlds, form, kind):
    mdps, demos, table, values = worlds
    transitions = {"mapping": mdps, "column": table}.get(form, {task: transitions_table(mdps[task]) for task in mdps})
    model = mtirl_algos.fit(demos, transitions, features_table(values) if kind == "table" else kind, discount=0.9)
    mtirl_algos.write_results(model, tmp_path, mtirl_algos.held_out(model, folds=2))
    loaded = mtirl_algos.load_model(tmp_path)
    for task, rows in demos.groupby("task"):
        logs = log_policy(mdps[task], loaded.reward(task))[0]
        assert np.allclose(loaded.policy(task), np.exp(logs))
        assert loaded.score(rows).loc[task, "log_likelihood"] == pytest.approx(
            logs[rows["state"], rows["action"]].mean()
        )
    if kind == "table":
        assert np.allclose(loaded.weights, [1, -1], atol=0.3)
    with pytest.raises(InputError, match="domain_of"):
        _ = loaded.domain


def test_a_new_task_takes_the_dynamics_that_bear_its_name_or_brings_its_own(worlds):
    mdps, demos, table, values = worlds
    old, new = demos.query("task != 'c'"), demos.query("task == 'c'")
    knowing, other = (mtirl_algos.fit(old, rows, values, discount=0.9) for rows in (table, table.query("task != 'c'")))
    with pytest.raises(InputError, match="Task 'c' has no transitions"):
        other.adapt(new)
    for own in (mdps["c"], transitions_table(mdps["c"])):
        assert np.allclose(other.adapt(new, transitions=own).policy(), knowing.adapt(new).policy(), atol=1e-6)
    with pytest.raises(InputError, match="Clusters ignore the tasks"):
        mtirl_algos.fit(demos, table, clusters=2)


def test_features_may_differ_by_task_and_a_task_column_with_a_title_is_no_task(worlds):
    mdps, _, _, values = worlds
    demos = decisions(mdps["a"], [values @ [1, -1], values @ [-1, 1]], 500, 20)
    tables = [features_table(values).assign(task=0), features_table(values[:, ::-1]).assign(task=1)]
    titled = transitions_table(mdps["a"]).assign(task="foraging")
    for features in (pd.concat(tables), {0: tables[0].drop(columns="task"), 1: tables[1][["state", "f1", "f0"]]}):
        assert np.allclose(mtirl_algos.fit(demos, titled, features, discount=0.9).weights, [1, -1], atol=0.3)


def test_an_unknown_keyword_is_named():
    with pytest.raises(TypeError, match=r"fit\(\) got an unexpected keyword argument 'gamma'"):
        mtirl_algos.fit(CHOICES, FORK, gamma=0.9)
