import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from reference import mtirl

from mtirl_algos import reproduce_gridworld, reproduce_transfer
from mtirl_algos.experiments.sweep import run_sweep

SMALL = {"layout": "small", "methods": ["multitask", "paper"], "demos": [1, 2]}


def test_reproduce_gridworld_writes_the_table_and_the_figure(tmp_path):
    options = ["--demos", 1, 5, "--seeds", 2, "--first-seed", 50, "--jobs", 1, "--out", tmp_path]
    printed = mtirl("reproduce", "gridworld", *options)
    results = pd.read_csv(tmp_path / "results.csv")
    assert list(results) == ["method", "target", "demos", "seed", "value", "oracle"]
    assert len(results) == 5 * 3 * 2 * 2
    assert results.groupby("target")["oracle"].mean().tolist() == pytest.approx([74.03126048, 73.06325632, 73.06325632])
    fraction = (results["value"] / results["oracle"]).groupby(results["method"]).mean()
    assert fraction["multitask"] > 0.98 > 0.9 > fraction["paper-joint"]
    assert "paper-single" in printed
    assert Image.open(tmp_path / "figure.png").width > 1000


def test_a_layout_file_may_be_typed_loosely_but_not_ragged(tmp_path):
    options = ["--methods", "ridge", "--demos", 1, "--seeds", 1, "--jobs", 1, "--out", tmp_path]
    (tmp_path / "grid.txt").write_text("\ufeff@_lg \r\n___.\r\n\r\n___.\r\n@ _ L S\r\n", encoding="utf-8")
    assert "silver 88.83" in mtirl("reproduce", "gridworld", "--layout", tmp_path / "grid.txt", *options)
    (tmp_path / "grid.txt").write_text("@_LG\n__\n")
    assert "grid.txt: Layout row 2" in mtirl(
        "reproduce", "gridworld", "--layout", tmp_path / "grid.txt", *options, code=2
    )


def test_the_learned_prior_transfers_better_than_the_papers_on_a_generated_layout():
    regret = reproduce_transfer(demos=[1], seeds=1, first_seed=50).groupby("method")["regret"].mean()
    assert regret["multitask"] < min(regret["paper"], regret["ridge"])


def test_a_row_depends_on_neither_the_workers_nor_the_other_rows():
    alone = reproduce_gridworld("small", ["multitask"], [2], seeds=1, first_seed=1, jobs=1)
    among = reproduce_gridworld(**SMALL, seeds=2, jobs=2)
    assert alone.equals(among.query("method == 'multitask' and demos == 2 and seed == 1").reset_index(drop=True))


def test_an_interrupted_sweep_resumes_and_never_reuses_other_settings(tmp_path):
    calls = []

    def job(number, scale):
        calls.append(number)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return [{"value": number * scale}]

    def sweep(scale):
        return run_sweep(job, [{"number": n, "scale": scale} for n in range(4)], tmp_path, jobs=1)["value"].tolist()

    with pytest.raises(KeyboardInterrupt):
        sweep(1)
    assert (sweep(1), calls) == ([0, 1, 2, 3], [0, 1, 2, 2, 3])
    assert sweep(10) == [0, 10, 20, 30]


@pytest.mark.skipif(sys.platform == "win32", reason="signals a process group")
def test_ctrl_c_while_workers_start_prints_no_traceback_and_writes_nothing(tmp_path):
    psutil = pytest.importorskip("psutil")
    command = [sys.executable, "-m", "mtirl_algos", "reproduce", "gridworld", "--jobs", "2"]
    with psutil.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True, start_new_session=True) as sweep:
        while sweep.poll() is None and sum("LokyProcess" in str(one.cmdline()) for one in sweep.children()) < 2:
            time.sleep(0.05)
        time.sleep(0.3)
        os.killpg(sweep.pid, signal.SIGINT)
        assert sweep.communicate(timeout=60)[1].strip() == "Aborted!"
    assert not list(tmp_path.iterdir())


def test_a_cluster_that_loses_a_worker_gives_the_local_results(tmp_path):
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(n_workers=0, host="127.0.0.1", scheduler_port=0, dashboard_address=None) as cluster:
        address = cluster.scheduler_address
        command = [
            sys.executable,
            "-m",
            "distributed.cli.dask_worker",
            address,
            "--host",
            "127.0.0.1",
            "--nthreads",
            "1",
        ]
        workers = [subprocess.Popen([*command, "--no-nanny", "--no-dashboard"], cwd=tmp_path) for _ in range(2)]
        finished_at_kill = []

        def kill_one():
            deadline = time.monotonic() + 120
            while not (done := list(Path(tmp_path, "runs").glob("*.json"))) and time.monotonic() < deadline:
                time.sleep(0.01)
            workers[0].kill()
            finished_at_kill.append(len(done))

        try:
            cluster.wait_for_workers(2, timeout=120)
            (killer := threading.Thread(target=kill_one)).start()
            results = reproduce_gridworld(**SMALL, seeds=2, out=tmp_path, cluster=address)
            killer.join()
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()
    assert 0 < finished_at_kill[0] < 6 == len(list(tmp_path.glob("runs/*")))
    assert results.equals(reproduce_gridworld(**SMALL, seeds=2, jobs=1))


def test_jobs_on_a_workers_threads_do_not_share_random_numbers():
    distributed = pytest.importorskip("distributed")

    def job(seed):
        np.random.seed(seed)  # noqa: NPY002
        time.sleep(0.05)
        return [{"value": np.random.rand()}]  # noqa: NPY002

    settings = {"processes": False, "n_workers": 1, "threads_per_worker": 2, "dashboard_address": None}
    with distributed.LocalCluster(host="127.0.0.1", protocol="tcp://", **settings) as cluster:
        found = run_sweep(job, [{"seed": seed} for seed in range(6)], cluster=cluster.scheduler_address)
    assert found["value"].tolist() == [np.random.RandomState(seed).rand() for seed in range(6)]
