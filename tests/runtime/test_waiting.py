"""Long work shows its progress on a terminal, and stops at Ctrl-C."""

import os
import select
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress

import pytest
from reference import SAMPLE

from mtirl_algos._runtime import progress
from mtirl_algos._runtime.progress import progress_bar
from mtirl_algos._runtime.threads import N_THREADS, thread_map


@pytest.mark.parametrize(("terminal", "show"), [(True, True), (True, False), (False, True)])
def test_a_bar_shows_only_on_a_terminal_and_only_counted_work_joins_it(monkeypatch, capsys, terminal, show):
    monkeypatch.setattr(progress, "_DELAY", 0.01)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    monkeypatch.setenv("TERM", "xterm")
    with progress_bar("Outer", show=show), progress_bar("Uncounted"), progress_bar("Counted", 2) as advance:
        advance(1)
        time.sleep(0.6)
    shown = capsys.readouterr().err
    assert [word in shown for word in ("Outer", "Counted", "50%")] == [terminal and show] * 3
    assert "Uncounted" not in shown


@pytest.mark.skipif(N_THREADS < 2, reason="needs two cores")
def test_when_a_job_fails_the_others_end():
    began, ended = threading.Event(), threading.Event()

    def job(number):
        if not number:
            assert began.wait(30)
            raise KeyboardInterrupt
        try:
            for _ in range(6000):
                began.set()
                thread_map(time.sleep, [0.01])
        finally:
            ended.set()

    with pytest.raises(KeyboardInterrupt):
        thread_map(job, [0, 1])
    assert ended.wait(30)


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_ctrl_c_during_a_long_cross_validation_leaves_no_traceback_and_no_file(tmp_path):
    inputs = [SAMPLE / "demos.csv", "--transitions", SAMPLE / "transitions.csv", "--horizon", "2000", "--folds", "100"]
    screen, terminal = os.openpty()
    process, seen = (
        subprocess.Popen(
            [sys.executable, "-m", "mtirl_algos", "fit", *inputs, "--out", tmp_path / "out"],
            stderr=terminal,
            env=os.environ | {"TERM": "xterm"},
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
        ),
        b"",
    )
    os.close(terminal)
    while b"Cross-validating" not in seen:
        assert select.select([screen], [], [], 120)[0]
        seen += os.read(screen, 4096)
    process.send_signal(signal.SIGINT)
    with suppress(OSError):
        while part := os.read(screen, 4096):
            seen += part
    os.close(screen)
    assert process.wait() == 1
    assert b"Aborted" in seen and b"Traceback" not in seen
    assert not list(tmp_path.iterdir())
