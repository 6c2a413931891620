import copy
import json
import pickle
import re
from dataclasses import FrozenInstanceError
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from hypothesis import strategies as st
from reference import ALL_IDS, ARRAY_IDS, IDS, MAZE, python

from mtirl_envs import CarTask, GridTask, ResampleTask, make_vec, sample_tasks
from mtirl_envs.errors import InputError

every_id, every_array_id = (pytest.mark.parametrize("env_id", ids) for ids in (ALL_IDS, ARRAY_IDS))
CASES = [
    (env_id, task, mode)
    for env_id in ALL_IDS
    for task in gym.make(env_id).unwrapped.named_tasks
    for mode in [None, *gym.make(env_id).metadata["render_modes"]]
]


@pytest.fixture(autouse=True)
def no_screen(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")


def run(env, steps, seed=0):
    env.action_space.seed(seed)
    return [np.append(*env.step(env.action_space.sample())[:2]).tolist() for _ in range(steps)]


@pytest.mark.filterwarnings("error", "ignore:::pygame", "ignore:::pkg_resources")
@pytest.mark.parametrize(("env_id", "task", "mode"), CASES)
def test_gymnasiums_checker_has_no_complaint(monkeypatch, env_id, task, mode):
    env = gym.make(env_id, task=task, render_mode=mode).unwrapped
    monkeypatch.setitem(env.metadata, "render_fps", 1000)
    check_env(env)
    env.close()


@every_id
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_made_while_rendering_carries_on_as_the_original_does(env_id, clone):
    env = gym.make(env_id, render_mode="rgb_array")
    env.reset(seed=1)
    run(env, 5)
    env.render()
    twin = clone(env)
    assert run(twin, 20) == run(env, 20)
    assert np.array_equal(twin.render(), env.render())


@every_id
def test_a_task_is_kept_until_it_is_set_and_never_shows_in_the_observation(env_id):
    env = gym.make(env_id)
    (first, _), (second, task) = list(env.unwrapped.named_tasks.items())[:2]
    observation, info = env.reset(seed=3, options={"task": second})
    assert info["task"] == env.reset()[1]["task"] == env.step(env.action_space.sample())[4]["task"] == task
    env.unwrapped.set_task(first)
    again, info = env.reset(seed=3)
    assert info["task"] != task
    assert np.array_equal(again, observation)


@given(st.sampled_from(ALL_IDS), st.integers(0, 10**6))
def test_sampled_tasks_are_disjoint_repeatable_frozen_and_survive_json(env_id, seed):
    env = gym.make(env_id)
    train, test = sample_tasks(env, 6, 3, seed)
    assert len({*train, *test}) == 9
    assert sample_tasks(env, 2, 3, seed) == (train[:2], test)
    for task in train:
        assert type(task).from_json(task.to_json()) == env.unwrapped.parse_task(json.loads(task.to_json())) == task
    with pytest.raises(FrozenInstanceError):
        train[0].gold = 1


def test_a_mappings_missing_objects_keep_the_rewards_of_both():
    assert gym.make(IDS[0], task={"gold": 5}).unwrapped.task == GridTask(-1, 0, -10, 1, 5)


@every_id
def test_the_resampling_wrapper_follows_the_seed(env_id):
    def tasks(env):
        return [env.reset(seed=5)[1]["task"], *(env.reset()[1]["task"] for _ in range(20))]

    env = ResampleTask(gym.make(env_id))
    assert len(set(tasks(env))) == 21
    assert tasks(env) == tasks(gym.make(env.spec))
    named = env.unwrapped.named_tasks
    assert set(tasks(ResampleTask(gym.make(env_id), list(named)))) == set(named.values())


@every_array_id
def test_array_and_single_forms_agree_step_for_step_through_resets(env_id):
    tasks = sample_tasks(gym.make(env_id), 5, seed=0)[0]
    settings = {"horizon": 17} if "Grid" in env_id else {"max_episode_steps": 150}
    settings |= {"velocity_penalty": 0.3} if "Car" in env_id else {}
    arrays = make_vec(env_id, 5, task=tasks, **settings)
    loop = gym.vector.SyncVectorEnv([partial(gym.make, env_id, task=task, **settings) for task in tasks])
    observations = arrays.reset(seed=7)[0]
    assert np.array_equal(observations, loop.reset(seed=7)[0])
    arrays.action_space.seed(0)
    ends = np.zeros(2)
    for _ in range(1200):
        actions = arrays.action_space.sample()
        if "Car" in env_id:
            actions[:3, 0] = np.where(observations[:3, 1] > 0, 1, -1)
        (observations, *ours, info), (expected, *theirs, their_info) = arrays.step(actions), loop.step(actions)
        assert observations.dtype == expected.dtype
        assert np.allclose(observations, expected, rtol=0, atol=1e-7)
        assert np.allclose(ours, theirs, rtol=0, atol=1e-9)
        for key, values in their_info.items():
            assert all(a == pytest.approx(b) for a, b in zip(info[key], values, strict=True)), key
        ends += np.sum(ours[1:], axis=1)
    assert ends[1] > 0
    assert ends[0] > 0 or "Car" not in env_id


def test_make_vecs_keywords_reach_the_array_form():
    env = gym.make_vec(IDS[0], 2, task="gold", layout="small")
    assert (env.single_observation_space.n, env.tasks) == (16, [GridTask(silver=-1)] * 2)
    assert list(env.reset(options={"task": ["both", "gold"]})[1]["task"]) == [GridTask(), GridTask(silver=-1)]


@every_array_id
def test_worker_processes_run_the_same_episodes(env_id):
    workers, arrays = gym.vector.AsyncVectorEnv([partial(gym.make, f"mtirl_envs:{env_id}")] * 2), make_vec(env_id, 2)
    assert np.array_equal(workers.reset(seed=2)[0], arrays.reset(seed=2)[0])
    assert np.allclose(run(workers, 10), run(arrays, 10))
    workers.close()


@every_id
def test_record_video_writes_a_film(env_id, tmp_path):
    pytest.importorskip("moviepy", reason="RecordVideo needs moviepy")
    env = gym.wrappers.RecordVideo(gym.make(env_id, render_mode="rgb_array"), str(tmp_path))
    env.reset(seed=0)
    run(env, 5)
    env.close()
    assert next(tmp_path.glob("*.mp4")).stat().st_size > 1000


@pytest.mark.parametrize(
    ("env_id", "settings", "message"),
    [
        (IDS[0], {"task": "bronze"}, "'silver', 'gold', 'both'"),
        (IDS[0], {"task": {"glod": 1}}, "'dirt', 'grass', 'lava', 'silver', 'gold'"),
        (IDS[0], {"task": {"gold": float("nan")}}, "gold must be a finite number"),
        (IDS[0], {"layout": ["@..", ".."]}, "row 2 has 2 cells"),
        (IDS[0], {"layout": ["@.x"]}, "column 3: unknown cell 'x'. Use @ start"),
        (IDS[0], {"layout": ["..."]}, "no start"),
        (IDS[0], {"slip": 1.5}, "from 0 to 1"),
        (IDS[1], {"task": "red"}, "'left', 'right'"),
        (IDS[1], {"task": CarTask(red_position=0.5)}, "from 0 to 0.45"),
        (IDS[2], {"task": CarTask(red_position=0.2)}, "TwoFlagCarFixed"),
        (MAZE, {"barrier": "up"}, "'left', 'right'"),
        (MAZE, {"task": {"x": 0.1}}, "lacks y"),
        (MAZE, {"task": {"x": 0.1, "y": 2}}, "The goal's y must be"),
        pytest.param(
            IDS[2], {"render_mode": "ansi"}, "'human', 'rgb_array'", marks=pytest.mark.filterwarnings("ignore")
        ),
    ],
)
def test_bad_settings_are_refused_with_what_is_allowed(env_id, settings, message):
    with pytest.raises(InputError, match=re.escape(message)):
        gym.make(env_id, **settings)


@pytest.mark.parametrize(
    ("env_id", "action"),
    [(IDS[0], 5), (IDS[0], -1), (IDS[0], 1.5), (IDS[1], [np.nan]), (IDS[1], [0.0, 1.0]), (IDS[2], "left")]
    + [(MAZE, action) for action in ([1.0], [0, np.inf], ["left", "up"])],
)
def test_bad_actions_are_refused_in_both_forms(env_id, action):
    for env, given_action in [(gym.make(env_id), action), (make_vec(env_id, 2), np.array([action] * 2))]:
        env.reset(seed=0)
        with pytest.raises(InputError, match=r"4 stay|one finite force|finite numbers"):
            env.step(given_action)


@pytest.mark.parametrize("imports", ["gymnasium, mtirl_envs", "mtirl_envs, gymnasium"])
def test_importing_registers_the_ids_and_loads_nothing_heavy(imports):
    code = f"import sys, {imports}; gymnasium.make({IDS[0]!r}).reset(); print(*sys.modules)"
    assert not {"torch", "numba", "pandas", "pygame", "scipy", "mujoco"} & set(
        python("-W", "error", "-c", code).split()
    )


def test_the_ids_need_no_import_of_ours():
    assert "TwoFlagCarFixed" in python("-c", f"import gymnasium; print(gymnasium.make('mtirl_envs:{IDS[1]}'))")


@every_array_id
def test_call_and_set_attr_change_the_vector_forms_tasks_or_refuse(env_id):
    (first, one), (second, other) = list(gym.make(env_id).unwrapped.named_tasks.items())[:2]
    envs = make_vec(env_id, 2, task=first)
    assert envs.call("set_task", second) == (None, None)
    assert list(envs.reset(seed=0)[1]["task"]) == [other, other]
    envs.set_attr("task", [second, first])
    assert (envs.get_attr("task"), envs.call("task_name")) == ((other, one), (second, first))
    for refused in (partial(envs.set_attr, "slip", 0), partial(envs.call, "reset")):
        with pytest.raises(InputError, match="task"):
            refused()


def test_assigning_a_task_changes_what_the_environment_pays():
    env = gym.make(IDS[0], layout=["@"]).unwrapped
    env.reset(seed=0)
    env.task = {"dirt": 7}
    assert env.step(4)[1] == 7


@every_id
def test_the_task_in_info_is_the_task_and_its_json(env_id):
    env = gym.make(env_id)
    shown, task = env.reset(seed=0)[1]["task"], env.unwrapped.task
    assert isinstance(shown, type(task)) and repr(shown) == repr(task)
    assert {shown, pickle.loads(pickle.dumps(shown)), copy.deepcopy(shown), task} == {task}
    assert type(task).from_json(shown) == task
    assert type(env.unwrapped.parse_task(shown)) is type(task)


@every_id
@pytest.mark.filterwarnings("ignore")
def test_minari_records_our_infos(env_id, tmp_path):
    pytest.importorskip("minari")
    # Recording loads JAX, whose threads must not meet the forks of other tests.
    code = f"""
import gymnasium as gym, minari, mtirl_envs, os
os.environ["MINARI_DATASETS_PATH"] = {str(tmp_path)!r}
env = minari.DataCollector(gym.make({env_id!r}, max_episode_steps=3), record_infos=True)
env.reset(seed=0)
for _ in range(3):
    env.step(env.action_space.sample())
task = env.unwrapped.task
print([type(task).from_json(text) == task for text in env.create_dataset("ours/any-v0")[0].infos["task"]])
"""
    assert python("-c", code).strip() == str([True] * 4)
