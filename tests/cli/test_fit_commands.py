import json
import os
import shutil
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from reference import IDS, SAMPLE, in_two_folds, log_likelihood, mtirl, public_data, python

import mtirl_algos
from mtirl_algos.reporting import results

DYNAMICS = ["--transitions", SAMPLE / "transitions.csv", "--features", SAMPLE / "features.csv"]


def summary(folder):
    return json.loads((folder / "summary.json").read_text())


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fit")
    mtirl("fit", SAMPLE / "demos.csv", *DYNAMICS, "--out", folder)
    return folder


def test_the_mice_are_predicted_better_than_by_either_baseline(tmp_path):
    data = public_data("maze_mice")
    command = ["fit", data / "train.csv", "--transitions", data / "transitions.csv", "--test", data / "test.csv"]
    mtirl(*command, "--features", "state-action", "--out", tmp_path)
    test = summary(tmp_path)["test"]
    assert summary(tmp_path)["converged"]
    assert test["model"] >= max(-0.8735, test["joint"], test["single"])
    assert (test["counts"], test["uniform"]) == pytest.approx((-0.876, -1.3863), abs=5e-4)
    mtirl(*command, "--features", "state-action", "--strength", 1, "--method", "joint", "--out", tmp_path)
    assert [summary(tmp_path)["test"][name] for name in ("model", "single")] == pytest.approx(
        [-0.8793, -0.9101], abs=1e-4
    )


def test_the_buses_give_rusts_estimates_and_a_shared_prior_covers_groups_that_never_replace(tmp_path):
    data = public_data("bus_engines")
    dynamics = ["--transitions", data / "transitions.csv", "--features", data / "features.csv", "--discount", 0.9999]
    pd.read_csv(data / "demos.csv").query("task <= 'group4'").to_csv(tmp_path / "four.csv", index=False)
    mtirl("fit", tmp_path / "four.csv", *dynamics, "--method", "joint", "--strength", 0, "--out", tmp_path)
    weights = pd.read_csv(tmp_path / "weights.csv")
    assert weights["weight"].tolist() == pytest.approx([9.7725, 2.6178] * 4, abs=1e-3)
    assert weights["std_error"].tolist() == pytest.approx([0.903, 0.469] * 4, abs=1e-3)
    assert summary(tmp_path)["train_log_likelihood"] == pytest.approx(-300.244, abs=1e-3)
    assert "DID NOT CONVERGE" in mtirl("fit", tmp_path / "four.csv", *dynamics, "--strength", 0, "--out", tmp_path)
    mtirl("fit", data / "demos.csv", *dynamics, "--out", tmp_path)
    assert summary(tmp_path)["converged"]
    assert pd.read_csv(tmp_path / "weights.csv")["weight"].between(0, 15).all()


def test_a_saved_model_scores_as_a_dense_solver_does(fitted):
    model = mtirl_algos.load_model(fitted)
    episodes = model.read(SAMPLE / "demos.csv").episodes
    sums = [
        log_likelihood(model.domain.mdp, model.reward(f"animal_{k + 1}"), episodes.select(episodes.task == k))
        for k in range(6)
    ]
    assert summary(fitted)["train_log_likelihood"] == pytest.approx(sum(sums))
    printed = mtirl("score", fitted / "model.npz", SAMPLE / "demos.csv")
    assert all(f"{total / 180:.6f}" in printed for total in sums)
    assert "new" not in printed and "1 of 1 tasks are new" in mtirl("score", fitted, SAMPLE / "new.csv")


def test_cross_validation_equals_fitting_each_fold_by_hand():
    table, dynamics = pd.read_csv(SAMPLE / "demos.csv"), (SAMPLE / "transitions.csv", SAMPLE / "features.csv")
    halves = in_two_folds(table)
    expected = [
        mtirl_algos.fit(train, *dynamics).score(test)["log_likelihood"] for train, test in (halves, halves[::-1])
    ]
    scores = mtirl_algos.held_out(mtirl_algos.fit(table, *dynamics), folds=2)
    assert np.allclose(scores.by_task["model"], np.mean(expected, axis=0))


def test_adapt_is_repeatable_matches_python_and_spares_its_model(fitted, tmp_path):
    for name in "ab":
        mtirl("adapt", fitted, SAMPLE / "new.csv", "--test", SAMPLE / "new.csv", "--out", tmp_path / name)
    assert contents(tmp_path / "a") == contents(tmp_path / "b")
    in_memory = mtirl_algos.fit(SAMPLE / "demos.csv", *DYNAMICS[1::2]).adapt(SAMPLE / "new.csv")
    assert np.allclose(pd.read_csv(tmp_path / "a" / "weights.csv")["weight"], in_memory.weights.values[0])
    assert summary(tmp_path / "a")["test"]["model"] > summary(tmp_path / "a")["test"]["joint"]
    assert "would replace" in mtirl("adapt", fitted, SAMPLE / "new.csv", "--out", fitted, code=2)


@pytest.mark.parametrize(
    "options",
    [
        ["--method", "single", "--estimate", "mean"],
        ["--method", "joint", "--features", "state-action", "--strength", 0],
        ["--horizon", 30, "--strength", 2, "--objective", "feature_matching"],
        ["--objective", "feature_matching", "--features", "state-action"],
        ["--clusters", 2, "--features", "state-action"],
    ],
)
@pytest.mark.parametrize("dynamics", [DYNAMICS[:2], []])
def test_every_kind_of_model_reopens_whole_and_adapts(tmp_path, options, dynamics):
    printed = mtirl("fit", SAMPLE / "demos.csv", *dynamics, *options, "--folds", 2, "--out", tmp_path / "fit")
    assert ("estimated from the demonstrations" in printed) == (not dynamics)
    scores = mtirl_algos.load_model(tmp_path / "fit").score(SAMPLE / "demos.csv")
    assert scores["log_likelihood"] @ scores["decisions"] == pytest.approx(
        summary(tmp_path / "fit")["train_log_likelihood"]
    )
    mtirl("adapt", tmp_path / "fit", SAMPLE / "new.csv", "--out", tmp_path / "new")
    assert summary(tmp_path / "new")["train_log_likelihood"] > 30 * np.log(1 / 3)


def test_clusters_csv_gives_each_episodes_membership(tmp_path):
    files = ["--transitions", tmp_path / "t.csv"]
    mtirl(
        "demos",
        IDS[0],
        "--layout",
        "small",
        "--task",
        "silver",
        "gold",
        "--episodes",
        20,
        *files,
        "--out",
        tmp_path / "d.csv",
    )
    mtirl(
        "fit",
        tmp_path / "d.csv",
        *files,
        "--horizon",
        100,
        "--clusters",
        "auto",
        "--test",
        tmp_path / "d.csv",
        "--out",
        tmp_path,
    )
    table = pd.read_csv(tmp_path / "clusters.csv")
    assert list(table) == ["task", "episode", "cluster", "probability"]
    assert np.allclose(table.groupby(["task", "episode"])["probability"].sum(), 1)
    assert sorted(table.groupby(["task", "cluster"])["probability"].mean().round()) == [0, 0, 1, 1]
    assert (tmp_path / "report.html").read_text(encoding="utf-8").count('class="map"') == 2
    mtirl("fit", tmp_path / "d.csv", *files, "--folds", 0, "--out", tmp_path)
    assert not (tmp_path / "clusters.csv").exists()


def test_names_stay_text_in_the_page_and_the_tables(tmp_path):
    names = {"animal_1": "<b>x</b>", "animal_2": "$x$", "animal_3": "=1+1", "animal_4": '"><script>alert(1)</script>'}
    pd.read_csv(SAMPLE / "demos.csv").replace(names).to_csv(tmp_path / "demos.csv", index=False)
    mtirl("fit", tmp_path / "demos.csv", *DYNAMICS[:2], "--out", tmp_path)
    texts, tags, page = [], [], HTMLParser()
    page.handle_data, page.handle_starttag = texts.append, lambda tag, attributes: tags.append(tag)
    page.feed((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert set(names.values()) <= set(texts)
    assert not {"script", "link", "img"} & set(tags)
    for file in ("weights.csv", "differences.csv", "scores.csv"):
        assert {"<b>x</b>", "$x$", "'=1+1"} <= set(pd.read_csv(tmp_path / file)["task"])


def test_a_failed_run_leaves_earlier_results_as_they_were(fitted, tmp_path, monkeypatch):
    def full_disk(*arguments):
        raise OSError("No space left on device")

    out = shutil.copytree(fitted, tmp_path / "out")
    monkeypatch.setattr(results, "render_report", full_disk)
    assert "No space" in mtirl("fit", SAMPLE / "new.csv", "--out", out, code=2)
    assert contents(out) == contents(fitted)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--strength", "-1"], "strength"),
        (["--strength", "nan"], "finite"),
        (["--strength", "big"], "neither 'auto' nor a number"),
        (["--discount", 1], "0.9999"),
        (["--horizon", 10**9], "1000000000"),
        (["--features", "states"], "not state, state-action or a file"),
        (["--clusters", 99], "from 1 to 36"),
        (["--test", SAMPLE / "new.csv", "--strength", 0], "not seen the task animal_7"),
        (["--discount", "soon"], "neither 'auto' nor a number"),
        (["--discount", "auto", "--objective", "feature_matching"], "Only a likelihood"),
        (["--cluster-by", "task"], "Give --clusters auto"),
        (["--covariates", SAMPLE / "demos.csv"], "one value for each task"),
        (["--columns", "task=subject"], "no task column"),
        (["--strength", 0, "--estimate", "mean"], "no posterior mean"),
    ],
)
def test_bad_options_exit_with_2_and_write_nothing(tmp_path, options, message):
    assert message in mtirl("fit", SAMPLE / "demos.csv", *options, "--out", tmp_path / "out", code=2)
    assert not (tmp_path / "out").exists()


def test_a_damaged_or_foreign_model_is_refused_without_running_anything(fitted, tmp_path):
    with np.load(fitted / "model.npz") as archive:
        arrays = dict(archive)
    moves = "domains_values_0_mdp_transitions_indices"
    changes = {
        "plain arrays": {"weights": np.array([print], dtype=object)},
        "format version 3": {"format_version": 3},
        "differ in size": {"weights": arrays["weights"][:2]},
        "damaged": {moves: arrays[moves] + 99},
    }
    for message, change in changes.items():
        np.savez(tmp_path / "model.npz", **arrays | change)
        assert message in mtirl("score", tmp_path, SAMPLE / "demos.csv", code=2)


def test_a_name_that_the_console_cannot_show_is_escaped(tmp_path):
    pd.read_csv(SAMPLE / "demos.csv").replace({"animal_1": "θ"}).to_csv(tmp_path / "demos.csv", index=False)
    command = ["-m", "mtirl_algos", "fit", tmp_path / "demos.csv", *DYNAMICS, "--out", tmp_path]
    assert "\\u03b8" in python(*command, env={**os.environ, "PYTHONIOENCODING": "cp1252"}, encoding="cp1252")


@pytest.mark.parametrize("with_transitions", [True, False])
def test_thousands_of_actions_that_name_places_are_refused_with_advice(tmp_path, with_transitions):
    ring = pd.DataFrame({"state": range(9900), "action": np.roll(range(9900), -1)})
    ring.to_csv(tmp_path / "demos.csv", index=False)
    ring.assign(next_state=ring["action"], probability=1).to_csv(tmp_path / "moves.csv", index=False)
    options = ["--transitions", tmp_path / "moves.csv"] * with_transitions
    assert "number each state's own actions" in mtirl("fit", tmp_path / "demos.csv", *options, code=2)


def test_messages_stay_short_and_speak_the_callers_language(tmp_path):
    episode = ([0, 0], [0])
    (tmp_path / "wide.csv").write_text(",".join(["x" * 2000] * 50) + "\n")
    for demos in ({**dict.fromkeys(range(30_000), episode), "7": episode}, tmp_path / "wide.csv"):
        with pytest.raises(ValueError, match=r"Rename one|columns=") as refusal:
            mtirl_algos.fit(demos)
        assert len(str(refusal.value)) <= 1000 and "--" not in str(refusal.value)
    assert "--columns state=NAME" in mtirl("fit", tmp_path / "wide.csv", code=2)
