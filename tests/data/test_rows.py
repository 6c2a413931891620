"""No row is lost, and none is invented."""

import gzip
import os
import subprocess
import sys
import threading

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reference import SAMPLE, decisions, features_table, log_policy, mtirl, random_mdp, transitions_table

import mtirl_algos
from mtirl_algos.data import csv_file
from mtirl_algos.model.problem import read_inputs
from mtirl_envs.errors import InputError

DEMOS, MOVES, FEATURES = (SAMPLE / f"{name}.csv" for name in ("demos", "transitions", "features"))
ANIMALS = pd.read_csv(DEMOS)


def read(demos, transitions=MOVES, features="state", horizon=None):
    problem, training = read_inputs(demos, transitions, features, horizon, None, None)
    return problem, training, training.table(problem.domains.only()).astype({"state": str, "action": str, "task": str})


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_every_input_may_be_a_pipe(tmp_path):
    pipes = [tmp_path / path.name for path in (DEMOS, MOVES, FEATURES)]
    for pipe in pipes:
        os.mkfifo(pipe)
        threading.Thread(target=pipe.write_bytes, args=[(SAMPLE / pipe.name).read_bytes()], daemon=True).start()
    printed = mtirl("fit", pipes[0], "--transitions", pipes[1], "--features", pipes[2], "--out", tmp_path / "out")
    assert f"{len(ANIMALS):,} decisions" in printed


def test_a_fault_in_piped_input_is_named_by_its_line():
    command = [sys.executable, "-m", "mtirl_algos", "fit", "/dev/stdin", "--transitions", MOVES]
    done = subprocess.run(command, input=DEMOS.read_text() + "animal_6,9,0,moon,rest\n", capture_output=True, text=True)
    assert f"line {len(ANIMALS) + 2}: unknown state 'moon'" in done.stderr


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zip"])
def test_a_compressed_file_reads_as_the_plain_one_and_a_damaged_one_is_refused(tmp_path, suffix):
    ANIMALS.to_csv(path := tmp_path / f"demos.csv.{suffix}", index=False)
    assert read(path)[2].equals(read(DEMOS)[2])
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match="damaged"):
        read(path)


def test_the_size_limit_holds_for_what_a_file_unpacks_to(tmp_path, monkeypatch):
    monkeypatch.setattr(csv_file, "MAX_BYTES", 10_000)
    (tmp_path / "demos.csv.gz").write_bytes(gzip.compress(DEMOS.read_bytes()))
    with pytest.raises(InputError, match="more than 10,000 bytes"):
        read(tmp_path / "demos.csv.gz")


@pytest.mark.parametrize("mark", ["NA", "None", "null", "NULL", ".", "", "NaN", "#N/A", "n/a", "-", "none"])
@pytest.mark.parametrize("transitions", [MOVES, None])
def test_a_last_row_without_an_action_is_the_final_state(tmp_path, mark, transitions):
    last = ANIMALS["step"] == 29
    ANIMALS.assign(action=ANIMALS["action"].mask(last, mark)).to_csv(tmp_path / "demos.csv", index=False)
    problem, training, table = read(tmp_path / "demos.csv", transitions, horizon=29)
    domain = problem.domains.only()
    assert list(domain.actions) == ["left", "rest", "right"]
    assert (training.n_unacted, len(table)) == (36, 36 * 29)
    assert list(domain.states.take(training.episodes.final)) == ANIMALS["state"][last].tolist()


def test_a_missed_trial_keeps_its_step_and_joins_no_two_states(tmp_path):
    mdp = random_mdp(0, horizon=8, gaps=False)
    table = decisions(mdp, [np.arange(6) / 3], 40, 8).drop(columns="after")
    missed = np.random.default_rng(0).random(len(table)) < 0.2
    given = table.astype({"action": float}).assign(action=lambda frame: frame["action"].mask(missed))
    given["state"] = given["state"].mask(missed & (given["step"] == 3))
    model, kept = mtirl_algos.fit(given, mdp), table[~missed]
    expected = log_policy(mdp, model.reward())[kept["step"], kept["state"], kept["action"]]
    assert model.score(given).to_numpy()[0] == pytest.approx([len(kept), expected.mean()])
    shown = ~missed & (table["step"] < 7) & given["state"].shift(-1).notna()
    assert mtirl_algos.fit(given).domain.known_moves.sum() == shown.sum()
    given.to_csv(tmp_path / "demos.csv", index=False, na_rep="NA")
    assert f"{missed.sum()} rows without an action" in mtirl("fit", tmp_path / "demos.csv", "--out", tmp_path / "out")


@pytest.mark.parametrize("transitions", [MOVES, None])
def test_a_row_of_totals_is_no_task(tmp_path, transitions):
    (tmp_path / "demos.csv").write_text(DEMOS.read_text() + "Total,2700,15660,,\n")
    assert read(tmp_path / "demos.csv", transitions)[2].equals(read(DEMOS)[2])
    assert len(read(tmp_path / "demos.csv", transitions)[1].tasks) == 6


def test_the_state_in_a_row_without_an_action_is_checked():
    with pytest.raises(InputError, match="rest cannot lead from state nest to state pond"):
        read(pd.DataFrame({"state": ["nest", "pond"], "action": ["rest", None]}))


@pytest.mark.parametrize("others", [{}, {"left": "0", "right": "1"}])
def test_an_action_that_the_transitions_name_na_stays_one(tmp_path, others):
    for path in (DEMOS, MOVES):
        pd.read_csv(path).replace({"rest": "NA", **others}).to_csv(tmp_path / path.name, index=False)
    _, training, table = read(tmp_path / DEMOS.name, tmp_path / MOVES.name)
    assert (training.n_unacted, (table["action"] == "NA").sum()) == (0, (ANIMALS["action"] == "rest").sum())
    with pytest.raises(InputError, match="keep_default_na=False"):
        read(pd.read_csv(tmp_path / DEMOS.name), tmp_path / MOVES.name)


def test_without_transitions_none_is_a_word_and_a_frequent_python_none_is_queried():
    assert "none" in list(read(ANIMALS.replace({"rest": "none"}), None)[0].domains.only().actions)
    with pytest.raises(InputError, match="could be a name or mean that it is missing"):
        read(ANIMALS.replace({"rest": "None"}), None)
    with pytest.raises(InputError, match="state is 'NA'"):
        read(ANIMALS.replace({"pond": "NA"}), None)


@pytest.mark.parametrize(
    ("place", "name", "numbers"),
    [(0, "X", range(1, 19)), (0, "Unnamed: 0.1", range(18)), (0, "row", range(50, 104, 3)), (7, "index", range(18))],
)
def test_row_numbers_are_no_feature(place, name, numbers):
    table = pd.read_csv(FEATURES)
    table.insert(place, name, numbers)
    assert list(read(DEMOS, features=table)[0].feature_names) == list(pd.read_csv(FEATURES))[2:]


def test_a_column_that_counts_up_is_a_feature_after_the_state_and_is_queried_before_it():
    table = pd.read_csv(FEATURES).assign(mileage=range(18))
    assert "mileage" in list(read(DEMOS, features=table)[0].feature_names)
    with pytest.raises(InputError, match="'mileage' counts up from 0"):
        read(DEMOS, features=table[["mileage", *table.columns[:-1]]])


@given(
    st.lists(st.integers(1, 60), min_size=1, max_size=3, unique=True),
    st.sampled_from(['"slow', '"', '" x']),
    st.integers(0, 5),
)
def test_stray_quotes_never_swallow_a_row(tmp_path_factory, rows, note, place):
    lines = [line.split(",") for line in DEMOS.read_text().splitlines()[:61]]
    for number, cells in enumerate(lines):
        cells.insert(place, note if number in rows else "note")
    (path := tmp_path_factory.mktemp("quotes") / "demos.csv").write_text("\n".join(map(",".join, lines)))
    with pytest.raises(InputError, match="quotation mark"):
        read(path)


def test_subjects_in_an_index_without_a_name_stay_apart(tmp_path):
    parts = {task: rows.drop(columns="task").reset_index(drop=True) for task, rows in ANIMALS.groupby("task")}
    pd.concat(parts).to_csv(tmp_path / "demos.csv")
    episodes = pd.concat({key: rows[["state", "action"]] for key, rows in ANIMALS.groupby(["task", "episode"])})
    for demos in (pd.concat(parts), ANIMALS.set_index("task").rename_axis(None), tmp_path / "demos.csv", episodes):
        assert read(demos)[2].equals(read(DEMOS)[2])


def test_an_index_that_only_numbers_rows_or_episodes_is_no_subject():
    one = ANIMALS.query("task == 'animal_1'").drop(columns="task")
    restarted = pd.concat([rows.reset_index(drop=True) for _, rows in one.groupby("episode")])
    for demos in (restarted, one.sample(frac=1, random_state=0), one.set_axis(one["episode"].to_numpy())):
        assert list(read(demos)[1].tasks) == ["all"]


def test_names_that_are_equal_as_numbers_stay_apart(tmp_path):
    names = ["007", "1.1", "1.10", "1e1", "7", "10"]
    ANIMALS.replace({f"animal_{k + 1}": name for k, name in enumerate(names)}).to_csv(tmp_path / "d.csv", index=False)
    assert read(tmp_path / "d.csv")[2].groupby("task").size().to_dict() == dict.fromkeys(names, 180)


@pytest.mark.parametrize("first", [0, 1])
def test_late_entrants_keep_their_steps_in_training_and_in_new_data(tmp_path, first):
    mdp, values = random_mdp(1, horizon=6, gaps=False), np.random.default_rng(0).normal(size=(6, 2))
    table = decisions(mdp, [values @ [1, -1]], 50, 6).drop(columns="after")
    late = table[table["step"] >= 3 * (table["episode"] % 4 == 0)]
    model = mtirl_algos.fit(
        late.eval(f"step = step + {first}"), transitions_table(mdp), features_table(values), horizon=6
    )
    mtirl_algos.save_model(model, tmp_path)
    for rows in (late, table.query("step >= 1"), table.query("step >= 4")):
        expected = log_policy(mdp, model.reward())[rows["step"], rows["state"], rows["action"]].mean()
        found = mtirl_algos.load_model(tmp_path).score(rows.eval(f"step = step + {first}"))
        assert found["log_likelihood"].item() == pytest.approx(expected)
