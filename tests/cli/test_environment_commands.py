import os
import shutil
import signal
import subprocess
import sys
import time

import pandas as pd
import pytest
from PIL import Image
from reference import CHEETAH, IDS, MAZE, REACHER, mtirl, needs_mujoco

from mtirl_algos import read_episodes


def test_gridworld_demonstrations_go_straight_into_fit_and_the_model_renders(tmp_path):
    grid, files = [IDS[0], "--layout", "small", "--set", "horizon=20", "slip=0"], ["--transitions", tmp_path / "t.csv"]
    mtirl("demos", *grid, "--episodes", 30, *files, "--out", tmp_path / "d.csv")
    assert pd.read_csv(tmp_path / "d.csv").groupby("task").size().to_dict() == {"both": 600, "gold": 600, "silver": 600}
    for dynamics in (files, []):
        mtirl("fit", tmp_path / "d.csv", *dynamics, "--horizon", 20, "--folds", 0, "--out", tmp_path)
        printed = mtirl("render", *grid, "--task", "gold", "--model", tmp_path, "--out", tmp_path / "a.gif")
        assert float(printed.split("return ")[1].split(". ")[0]) >= 10
        assert Image.open(tmp_path / "a.gif").n_frames == 21
    assert "other dynamics" in mtirl("render", IDS[0], "--model", tmp_path, "--out", tmp_path / "a.gif", code=2)


def test_car_demonstrations_end_at_their_tasks_flag(tmp_path):
    mtirl("demos", IDS[2], "--episodes", 6, "--out", tmp_path / "d.npz")
    for task, column in {"red": 2, "blue": 3}.items():
        episodes = read_episodes(tmp_path / "d.npz")[task]
        assert [(e.terminal, abs(e.obs[-1, 0] - e.obs[-1, column]) < 0.02) for e in episodes] == [(True, True)] * 6


def test_sampled_tasks_are_named_by_their_values_and_their_demonstrations_reach_them(tmp_path):
    assert "5 tasks" in mtirl("demos", MAZE, "--sample", 5, "--episodes", 1, "--out", tmp_path / "d.npz")
    tasks = read_episodes(tmp_path / "d.npz")
    assert len(tasks) == 5
    for name, (episode,) in tasks.items():
        assert episode.obs[-1] == pytest.approx([float(pair.split("=")[1]) for pair in name.split()], abs=0.01)


@pytest.mark.parametrize("env_id", [MAZE, *(pytest.param(one, marks=needs_mujoco) for one in (REACHER, CHEETAH))])
def test_the_newer_families_are_demonstrated_and_drawn_and_leave_no_other_file(tmp_path, monkeypatch, env_id):
    monkeypatch.chdir(tmp_path)
    mtirl("demos", env_id, "--episodes", 2, "--out", "d.npz")
    assert [len(episodes) for episodes in read_episodes("d.npz").values()] == [2, 2, 2]
    mtirl("render", env_id, "--set", "max_episode_steps=6", "--out", "a.gif")
    assert Image.open("a.gif").n_frames == 7 and {path.name for path in tmp_path.iterdir()} == {"a.gif", "d.npz"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["demos", "CartPole-v1", "--out", "a.csv"], IDS[1]),
        (["demos", MAZE, "--set", "max_episode_steps=0", "--out", "a.npz"], "max_episode_steps"),
        (["demos", IDS[0], "--task", "red", "--out", "a.csv"], "'silver', 'gold', 'both'"),
        (["demos", IDS[0], "--episodes", 10**12, "--out", "a.csv"], "1,000,000"),
        (["demos", IDS[1], "--out", "a.csv"], ".npz"),
        (["demos", IDS[1], "--set", "slip=0", "--out", "a.npz"], "'num_peaks'"),
        (["render", IDS[0], "--out", "a.mp4"], ".gif"),
        (["demos", MAZE, "--sample", 0, "--out", "a.npz"], "--sample"),
        pytest.param(["play", CHEETAH, "--out", "a.npz"], "6 controls", marks=needs_mujoco),
        pytest.param(["demos", CHEETAH, "--task", '{"velocity": 9}', "--out", "a.npz"], "0 to 4", marks=needs_mujoco),
    ],
)
def test_bad_arguments_exit_with_2_and_write_nothing(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    assert message in mtirl(*arguments, code=2)
    assert not list(tmp_path.iterdir())


def test_play_never_overwrites_a_persons_episodes(tmp_path):
    (tmp_path / "mine.csv").write_text("precious")
    assert "exists" in mtirl("play", IDS[0], "--out", tmp_path / "mine.csv", code=2)


@pytest.fixture
def screen():
    if not (shutil.which("Xvfb") and shutil.which("xdotool")):
        pytest.skip("playing in a real window needs Xvfb and xdotool")
    with subprocess.Popen(["Xvfb", "-displayfd", "1", "-nolisten", "tcp"], stdout=subprocess.PIPE, text=True) as server:
        yield {**os.environ, "DISPLAY": f":{server.stdout.readline().strip()}", "SDL_VIDEODRIVER": "x11"}
        server.terminate()


def start_playing(screen, *arguments):
    def xdotool(*words):
        subprocess.run(["xdotool", *words], env=screen, check=True, timeout=60, capture_output=True)

    player = subprocess.Popen([sys.executable, "-m", "mtirl_algos", "play", *map(str, arguments)], env=screen)
    xdotool("search", "--sync", "--onlyvisible", "--class", ".+", "windowfocus")
    time.sleep(1)
    return player, xdotool


@pytest.mark.parametrize("leave", ["Escape", "Ctrl-C"])
def test_finished_gridworld_episodes_survive_leaving(screen, tmp_path, leave):
    out = tmp_path / "mine.csv"
    player, xdotool = start_playing(screen, IDS[0], "--task", "gold", "--set", "horizon=3", "--out", out)
    xdotool("key", "Right", "space", "Down")
    time.sleep(2)
    xdotool("key", "Left")
    xdotool("key", "Escape") if leave == "Escape" else player.send_signal(signal.SIGINT)
    assert player.wait(60) == 0
    assert pd.read_csv(out)[["task", "step", "action"]].values.tolist() == [
        ["gold", 0, 2],
        ["gold", 1, 4],
        ["gold", 2, 1],
    ]


def test_holding_an_arrow_drives_the_car(screen, tmp_path):
    task = '{"red_position": 0.45}'
    player, xdotool = start_playing(screen, IDS[1], "--task", task, "--episodes", 1, "--out", tmp_path / "mine.npz")
    xdotool("keydown", "Left")
    assert player.wait(60) == 0
    [[episode]] = read_episodes(tmp_path / "mine.npz").values()
    assert episode.terminal
    assert set(episode.acts.flat) == {-1}


def test_two_arrows_move_the_ball_diagonally(screen, tmp_path):
    out = tmp_path / "mine.npz"
    player, xdotool = start_playing(screen, MAZE, "--set", "max_episode_steps=20", "--episodes", 1, "--out", out)
    xdotool("keydown", "Right", "keydown", "Up")
    assert player.wait(60) == 0
    [[episode]] = read_episodes(out).values()
    assert episode.acts[-1].tolist() == [1, 1] and episode.obs[-1, 0] == pytest.approx(0.55)
