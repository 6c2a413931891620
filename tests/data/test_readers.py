import re
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reference import SAMPLE, dense

import mtirl_algos
from mtirl_algos.data.demonstrations import read_demonstrations
from mtirl_algos.data.domain import read_domains
from mtirl_algos.data.names import Names, canonical
from mtirl_algos.data.tables import Column
from mtirl_algos.model.problem import read_inputs
from mtirl_envs.errors import InputError

NAMES = ("demos.csv", "transitions.csv", "features.csv")
CLEAN = {name: (SAMPLE / name).read_text() for name in NAMES}


def read(folder, columns=None, horizon=None, **texts):
    for name in NAMES:
        (folder / name).write_text(texts.get(name[:-4], CLEAN[name]), encoding="utf-8", newline="")
    problem, training = read_inputs(*(folder / name for name in NAMES), horizon, None, columns)
    domain = problem.domains.only()
    return training.table(domain).to_csv(), dense(domain.mdp).tolist(), problem.features.only().matrix.tolist()


def header_and_rows(change_header, change_rows=list):
    return lambda text: "\n".join([change_header(text.splitlines()[0]), *change_rows(text.splitlines()[1:])])


SAVED_AS = {
    "semicolons and decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "tabs": lambda text: text.replace(",", "\t"),
    "byte-order mark and CRLF": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "title rows": lambda text: "State of the study, 2020\n,,\n" + text,
    "empty rows": lambda text: text.replace("\n", "\n\n,,,\n  \n", 9),
    "spaces": lambda text: text.replace(",", " , "),
    "quotes": lambda text: re.sub(r"[^,\n]+", r'"\g<0>"', text),
    "trailing separators": lambda text: text.replace("\n", ",\n"),
    "floats for whole numbers": lambda text: re.sub(r",(\d+)(?=[,\n])", r",\1.0", text),
    "exponents": lambda text: re.sub(r",(\d+)(?=[,\n])", lambda match: f",{int(match[1]):.18e}", text),
    "other case": header_and_rows(lambda header: header.upper().replace("_", " ")),
    "shuffled": header_and_rows(str, np.random.default_rng(0).permutation),
    "row numbers": header_and_rows(
        lambda header: "," + header, lambda rows: [f"{n},{row}" for n, row in enumerate(rows)]
    ),
    "remarks": header_and_rows(lambda header: header + ",Remarks", lambda rows: [row + ",checked" for row in rows]),
    "repeated header": lambda text: text + text.splitlines()[0],
}


@pytest.mark.parametrize("style", SAVED_AS)
def test_files_as_people_save_them_read_as_the_clean_ones_do(tmp_path, style):
    assert read(tmp_path, **{name[:-4]: SAVED_AS[style](text) for name, text in CLEAN.items()}) == read(tmp_path)


def test_other_column_names_extra_columns_and_other_case_in_values(tmp_path):
    table = pd.read_csv(SAMPLE / "demos.csv")
    table = table.assign(state=table["state"].str.title(), step=table["step"] + 1, note="a, b")
    renamed = table.rename(columns={"task": "Subject", "episode": "task"}).to_csv(index=False)
    assert read(tmp_path, {"task": "subject", "episode": "task"}, 30, demos=renamed) == read(tmp_path)


@pytest.mark.parametrize(
    ("name", "line", "text", "message"),
    [
        ("demos", 4, None, r"demos.csv, line 4: a gap: step 3 follows step 1 \(line 3\)"),
        ("demos", 4, "animal_1,0,1,nest,rest", r"line 4: step 1 is repeated in its episode \(line 3\)"),
        ("demos", 4, "animal_1,#DIV/0!,2,nest,rest", "line 4: episode is '#DIV/0!'"),
        ("demos", 4, "animal_1,0,2,,rest", "line 4: state is empty"),
        ("demos", 4, "animal_1,0,2,NaN,rest", "line 4: state is 'NaN'"),
        ("demos", 4, ",0,2,nest,rest", "line 4: task is empty"),
        ("demos", 4, "animal_1,0,2.5,nest,rest", "line 4: step 2.5 is not a whole number"),
        ("demos", 4, "animal_1,0,2,moon,rest", "line 4: unknown state 'moon'. .* clearing, feeder"),
        ("demos", 4, "animal_1,0,2,nest,fly", "line 4: unknown action 'fly'"),
        ("demos", 4, "ANIMAL_1,0,2,nest,rest", "line 4: task 'ANIMAL_1' differs from 'animal_1' only in letter case"),
        ("demos", 4, "animal_1,0,2,nest,rest,x", "line 4: 6 cells under a header of 5"),
        ("demos", 2, "animal_1,0,0,nest,rest,x,y", "line 2: 7 cells under a header of 5"),
        ("demos", 1, "task,episode,step,place,action", "no state column.*columns={'state': 'NAME'}"),
        ("transitions", 2, "nest,left,ledge,0.8", "line 2: the probabilities of state nest, action left sum to 0.9"),
        ("transitions", 2, "nest,left,ledge,nan", "line 2: probability is 'nan'"),
        ("transitions", 2, 'nest,left,ledge,"0,900"', "line 2: the comma in probability '0,900'"),
        ("transitions", 2, "nest,left,ledge,0.9\nnest,left,ledge,0.9", "line 3: .* is repeated"),
        ("features", 2, None, "no row for state nest, action left"),
        ("features", 3, "nest,left,0,0,1,0,1", "line 3: state nest, action left is repeated"),
        ("features", 2, "nest,left,0,,1,0,1", "line 2: water is empty"),
        ("features", 2, 'nest,left,"1,000",0,1,0,1', "could mark decimals or thousands"),
    ],
)
def test_a_fault_is_named_by_file_and_line(tmp_path, name, line, text, message):
    lines = CLEAN[f"{name}.csv"].splitlines()
    lines[line - 1 : line] = [] if text is None else [text]
    with pytest.raises(InputError, match=message):
        read(tmp_path, **{name: "\n".join(lines)})


def test_line_numbers_count_titles_empty_rows_and_cells_that_span_lines(tmp_path):
    text = 'Title\n\nstate,action,note\nnest,rest,"two\nlines"\n\nnest,rest,\npond,rest,\n'
    with pytest.raises(
        InputError, match=r"line 7: action rest cannot lead from state nest to state pond .*allows nest"
    ):
        read(tmp_path, demos=text)


@pytest.mark.parametrize(("text", "message"), [("", "is empty"), ("state,action\n", "no rows")])
def test_a_file_without_demonstrations_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, demos=text)


def test_an_episode_longer_than_the_horizon_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"line 12: decision 11 is past the horizon of 10.*at least 30"):
        read(tmp_path, horizon=10)


def test_numbers_with_gaps_and_leading_zeros_are_names():
    table = pd.DataFrame({"task": ["007", "7"], "state": [10**12, 1], "action": [1.0, 3.0]})
    model = mtirl_algos.fit(table, strength=1)
    assert list(model.tasks) == ["007", "7"]
    assert (list(model.domain.states), list(model.domain.actions)) == (["1", "1000000000000", "(end)"], ["1", "3"])


@given(st.lists(st.from_regex(r"[a-z]{0,2}_?[0-9]{1,3}", fullmatch=True), min_size=1), st.randoms())
def test_names_are_numbered_the_same_in_any_row_order(values, random):
    shuffled = random.sample(values, len(values))
    (names, (numbers,)), (others, _) = (Names.define(Column("state", np.array(v), str)) for v in (values, shuffled))
    assert list(names) == list(others)
    assert [names[number] for number in numbers] == list(map(canonical, values))


@pytest.fixture(scope="module")
def small():
    env = gym.make("mtirl/ObjectGridworld-v0", layout="small", horizon=6)
    return env, mtirl_algos.demonstrate(env, 4, seed=0)


def test_episodes_arrays_and_a_dataframe_give_the_same_fit(small):
    env, episodes = small
    arrays = [(episode.obs[:-1], episode.acts.tolist()) for episode in episodes]
    rows = [(n, state, action) for n, pair in enumerate(arrays) for state, action in zip(*pair, strict=True)]
    table = pd.DataFrame(rows, columns=["episode", "state", "action"])
    first, *others = (mtirl_algos.fit(demos, env).weights for demos in (episodes, arrays, table))
    assert all(other.equals(first) for other in others)


@pytest.mark.filterwarnings("ignore")
def test_a_minari_dataset_reads_as_its_episodes(small, tmp_path, monkeypatch):
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env, episodes = small
    flags = {"rewards": np.zeros(6), "terminations": np.zeros(6, bool), "truncations": np.arange(6) == 5}
    buffers = [minari.data_collector.EpisodeBuffer(observations=e.obs, actions=e.acts, **flags) for e in episodes]
    spaces = {"observation_space": env.observation_space, "action_space": env.action_space}
    dataset = minari.create_dataset_from_buffers("grid/small-v0", buffers, **spaces)
    assert mtirl_algos.fit(dataset, env).weights.equals(mtirl_algos.fit(episodes, env).weights)


def test_bad_episodes_are_named_by_task_episode_and_step(small):
    env, (good, other, *_) = small
    domain = read_domains(env).only()
    cases = {
        "episode 1, step 6: unknown state '16'": replace(other, obs=np.append(other.obs[:-1], 16)),
        "episode 1, step 0: unknown action '-1'": replace(other, acts=np.append(-1, other.acts[1:])),
        "episode 1, step 0: action 4 cannot lead from state 0 to state 15": ([0, 15], [4]),
        "episode 1, step 1: state is empty": ([0, np.nan], [4]),
        "episode 1 has 3 observations and 1 actions": ([0, 0, 0], [4]),
    }
    for message, bad in cases.items():
        with pytest.raises(InputError, match=f"Task 'b', {message}"):
            read_demonstrations({"a": [good], "b": [good, bad]}, domain)
    with pytest.raises(InputError, match="Task 'b': there are no episodes"):
        read_demonstrations({"a": [good], "b": []}, domain)
