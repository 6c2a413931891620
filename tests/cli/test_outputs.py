"""Users' files survive, and results are all old or all new."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image
from reference import IDS, ROOT, SAMPLE, mtirl

import mtirl_algos
from mtirl_envs.errors import InputError

FIT = ["fit", SAMPLE / "demos.csv", "--transitions", SAMPLE / "transitions.csv"]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file() and path.name[0] != "."}


@pytest.fixture(scope="module")
def versions(tmp_path_factory):
    """Two models that write different sets of files, and those files."""
    found = []
    for settings in ({"clusters": 2}, {}):
        model, folder = mtirl_algos.fit(*FIT[1::2], **settings), tmp_path_factory.mktemp("version")
        mtirl_algos.write_results(model, folder)
        found.append((model, folder))
    return found


@pytest.mark.parametrize("name", ["weights.csv", "scores.csv", "summary.json", "model.npz", "report.html"])
def test_someone_elses_file_is_replaced_only_on_request(tmp_path, name):
    (tmp_path / name).write_text("mine")
    assert "--overwrite" in mtirl(*FIT, "--out", tmp_path, code=2)
    assert contents(tmp_path) == {name: b"mine"}
    mtirl(*FIT, "--out", tmp_path, "--overwrite")
    assert contents(tmp_path)[name] != b"mine"


def test_files_that_a_run_does_not_write_go_only_if_they_are_ours(tmp_path, versions):
    for name in ("scores.csv", "clusters.csv"):
        (tmp_path / name).write_text("mine")
    for options in ([], [], ["--overwrite"]):
        mtirl(*FIT, "--folds", 0, "--out", tmp_path, *options)
        assert contents(tmp_path)["scores.csv"] == contents(tmp_path)["clusters.csv"] == b"mine"
    out = shutil.copytree(versions[0][1], tmp_path / "out")
    mtirl_algos.write_results(versions[1][0], out)
    assert contents(out) == contents(versions[1][1])


def test_a_result_that_someone_edited_is_theirs(tmp_path, versions):
    out = shutil.copytree(versions[1][1], tmp_path / "out")
    pd.read_csv(out / "weights.csv")[:3].to_csv(out / "weights.csv", index=False)
    with pytest.raises(InputError, match=r"weights.csv.*overwrite=True"):
        mtirl_algos.write_results(versions[1][0], out)


def test_the_first_releases_results_are_ours(tmp_path):
    out = shutil.copytree(ROOT / "tests" / "released" / "version_1" / "stationary", tmp_path / "out")
    mtirl(*FIT, "--folds", 0, "--out", out)
    assert "files" in json.loads((out / "summary.json").read_text()) and not (out / "scores.csv").exists()


@pytest.mark.parametrize("fault", [PermissionError, KeyboardInterrupt])
def test_a_fault_at_any_move_leaves_the_old_results(tmp_path, versions, monkeypatch, fault):
    (_, old), (model, new) = versions
    out, replace, calls = shutil.copytree(old, tmp_path / "out"), Path.replace, []

    def failing(source, target):
        calls.append(target)
        if len(calls) == fatal:
            raise fault
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", failing)
    for fatal in range(1, len(contents(old)) + len(contents(new)) + 2):  # noqa: B007
        calls.clear()
        with pytest.raises(fault):
            mtirl_algos.write_results(model, out)
        assert contents(out) == contents(old) and len(list(out.iterdir())) == len(contents(old))


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP", "SIGKILL"])
@pytest.mark.parametrize("move", [4, 10])
def test_a_signal_among_the_moves_leaves_no_mixture_and_the_next_run_works(tmp_path, versions, name, move):
    (_, old), (model, new) = versions
    out = shutil.copytree(old, tmp_path / "out")
    code = f"""
import itertools, os, pathlib, mtirl_algos
replace, calls = pathlib.Path.replace, itertools.count()
def signalling(*paths):
    if next(calls) == {move}:
        os.kill(os.getpid(), {int(getattr(signal, name))})
    return replace(*paths)
pathlib.Path.replace = signalling
mtirl_algos.write_results(mtirl_algos.fit(*{list(map(str, FIT[1::2]))}), {str(out)!r})
"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == -getattr(signal, name)
    if name == "SIGKILL":
        assert any(contents(out).items() < contents(version).items() for version in (old, new))
    else:
        assert contents(out) == contents(new) and len(list(out.iterdir())) == len(contents(new))
    mtirl_algos.write_results(model, out)
    assert contents(out) == contents(new)


def test_runs_at_once_leave_the_results_of_one(tmp_path, versions, monkeypatch):
    replace = Path.replace
    monkeypatch.setattr(Path, "replace", lambda *paths: (time.sleep(0.003), replace(*paths))[1])
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda version: mtirl_algos.write_results(version[0], tmp_path), versions * 4))
    assert contents(tmp_path) in [contents(folder) for _, folder in versions]


def test_runs_at_once_get_a_default_folder_each(tmp_path):
    command = [sys.executable, "-m", "mtirl_algos", *FIT, "--folds", "0"]
    runs = [subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL) for _ in range(2)]
    assert [run.wait() for run in runs] == [0, 0]
    assert len(list(tmp_path.glob("results/fit-*/weights.csv"))) == 2


def test_demos_replaces_only_an_equal_file_and_writes_both_files_or_neither(tmp_path):
    command = ["demos", IDS[0], "--episodes", 1, "--out", tmp_path / "d.csv", "--transitions", tmp_path / "t.csv"]
    (tmp_path / "t.csv").write_text("mine")
    assert "--overwrite" in mtirl(*command, code=2)
    assert contents(tmp_path) == {"t.csv": b"mine"}
    mtirl(*command, "--overwrite")
    before = contents(tmp_path)
    mtirl(*command)
    mtirl(*command, "--seed", 1, code=2)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", ["picture.png", "film.gif"])
def test_render_replaces_only_its_own_pictures(tmp_path, name):
    command = ["render", IDS[0], "--layout", "small", "--set", "horizon=2", "--out", tmp_path / name]
    Image.new("RGB", (3, 3)).save(tmp_path / name)
    mtirl(*command, code=2)
    assert Image.open(tmp_path / name).size == (3, 3)
    mtirl(*command, "--overwrite")
    mtirl(*command, "--task", "gold")


def test_a_sweep_spares_someone_elses_table_and_reruns_a_job_whose_file_is_empty(tmp_path):
    options = ["--layout", "small", "--methods", "ridge", "--demos", 1, "--seeds", 1, "--jobs", 1, "--out", tmp_path]
    (tmp_path / "results.csv").write_text("mine")
    mtirl("reproduce", "gridworld", *options, code=2)
    assert list(tmp_path.iterdir()) == [tmp_path / "results.csv"]
    mtirl("reproduce", "gridworld", *options, "--overwrite")
    before = contents(tmp_path)
    next(tmp_path.glob("runs/*")).write_bytes(b"")
    mtirl("reproduce", "gridworld", *options)
    assert contents(tmp_path) == before


def test_saving_a_model_replaces_no_other_file(tmp_path, versions):
    (tmp_path / "notes.npz").write_text("mine")
    with pytest.raises(InputError, match="not a model"):
        mtirl_algos.save_model(versions[0][0], tmp_path / "notes.npz")
