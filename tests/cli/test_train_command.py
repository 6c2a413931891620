import re
import sys
from functools import partial
from importlib.util import find_spec

import gymnasium as gym
import pandas as pd
import pytest
from PIL import Image
from reference import MAZE, balance, mtirl

import mtirl_algos
from mtirl_algos import demonstrate, write_episodes

pytestmark = pytest.mark.skipif(not find_spec("imitation"), reason="needs the imitation extra")
CAR = "mtirl/TwoFlagCarFixed-v0"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_episodes(
        "pole.npz", {"=up": demonstrate(gym.make("CartPole-v1", max_episode_steps=100), 10, 0, policy=balance)}
    )


@pytest.fixture
def shorter_pretraining(monkeypatch):
    context = mtirl_algos.ContextSettings(encoder_updates=600)
    monkeypatch.setattr(mtirl_algos, "ContextAIRL", partial(mtirl_algos.ContextAIRL, context=context))


def test_it_trains_on_any_registered_id_and_render_shows_the_result(tmp_path):
    cartpole = ["CartPole-v1", "--set", "max_episode_steps=100"]
    assert "The reward passed" in mtirl("train", cartpole[0], "pole.npz", *cartpole[1:], "--steps", 70_000)
    out = tmp_path / "results" / "train-1"
    curve, check = pd.read_csv(out / "curve.csv"), pd.read_csv(out / "check.csv")
    assert curve["steps"].tolist() == list(range(4096, 70_000, 4096)) and curve["generator_return"].iloc[-1] > 90
    explored = curve["explorer_return"].dropna()
    assert explored.iloc[-1] > 2 * explored.iloc[0] and check["task"].tolist() == ["'=up"] * 3
    assert Image.open(out / "curve.png").width > 500
    assert "step 100, return 100.0" in mtirl("render", *cartpole, "--model", out, "--out", "pole.png")
    assert "not this environment" in mtirl("render", "Pendulum-v1", "--model", out, "--out", "a.png", code=2)


@pytest.mark.parametrize("method", ["reptile", "shared"])
def test_a_meta_learner_gives_each_task_its_environment_and_replaces_only_its_own_files(tmp_path, method):
    mtirl("demos", CAR, "--task", "right", '{"red_position": 0.3}', "--episodes", 8, "--out", "cars.npz")
    names, command = list(mtirl_algos.read_episodes("cars.npz")), ["train", CAR, "cars.npz", "--method", method]
    mtirl(*command, "--steps", 16_384, "--out", "run")
    if method == "shared":
        for name in names:
            assert "return 9" in mtirl("render", CAR, "--model", "run", "--task", name, "--out", "car.png")
    with pytest.raises(ValueError, match="Choose from 'right'"):
        mtirl_algos.load_reward("run")
    mtirl("train", CAR, "cars.npz", "--task", "right", "--steps", 4096, "--out", "run")
    (tmp_path / "run" / "curve.csv").write_text("mine")
    assert "--overwrite" in mtirl(*command, "--out", "run", code=2)


def test_one_context_model_serves_every_task_of_the_file(tmp_path, shorter_pretraining):
    mtirl("demos", MAZE, "--episodes", 4, "--out", "mazes.npz")
    mtirl("train", MAZE, "mazes.npz", "--method", "context", "--steps", 8192, "--out", "run")
    assert pd.read_csv(tmp_path / "run" / "curve.csv")["generator_return"].isna().all()
    for task in ("left", "right"):
        printed = mtirl("render", MAZE, "--model", "run", "--task", task, "--out", "maze.png")
        assert float(re.search(r"return (-\d+\.\d)", printed)[1]) > -12


def test_a_file_of_one_task_is_unlabelled_to_context(shorter_pretraining):
    mtirl("train", "CartPole-v1", "pole.npz", "--method", "context", "--steps", 4096, "--out", "run")
    assert mtirl_algos.load_policy("run", "episode 9").observation_space.shape == (4,)


def test_an_id_may_name_a_module_in_the_working_folder(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.path", list(sys.path))
    entry = "gymnasium.envs.classic_control:CartPoleEnv"
    (tmp_path / "my_poles.py").write_text(f"import gymnasium\ngymnasium.register('MyPole-v0', {entry!r})")
    assert "unchecked" in mtirl("train", "my_poles:MyPole-v0", "pole.npz", "--steps", 4096)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["CartPool-v1", "pole.npz"], "Cannot make CartPool-v1"),
        (["CartPole-v1", "pole.npz", "--set", "gravel=1"], "gravel"),
        (["Pendulum-v1", "pole.npz"], "shape (4,)"),
        (["CartPole-v1", "pole.npz", "--task", "down"], "'=up'"),
        (["CartPole-v1", "pole.npz", "--steps", 10], "4,096"),
        (["CartPole-v1", "two.npz"], "--task"),
        (["CartPole-v1", "table.csv"], "mtirl fit"),
    ],
)
def test_bad_arguments_exit_with_2_and_write_nothing(tmp_path, arguments, message):
    (tmp_path / "table.csv").write_text("state,action\n0,0\n")
    write_episodes("two.npz", dict.fromkeys("ab", mtirl_algos.read_episodes("pole.npz")["=up"]))
    assert message in mtirl("train", *arguments, code=2) and not (tmp_path / "results").exists()
