"""The examples, the code in the manual, and the direction of imports."""

import ast
import graphlib
import math
import os
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from reference import ROOT, SAMPLE, mtirl, python

LAYERS = [
    ["cli"],
    ["experiments"],
    ["trainers", "reporting"],
    ["evaluation"],
    ["experts", "model"],
    ["data"],
    ["tabular"],
    ["_runtime"],
]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
needs_imitation = pytest.mark.skipif(not find_spec("imitation"), reason="needs the imitation extra")


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def test_imports_point_one_way_and_only_trainers_and_experiments_use_torch():
    depth = {name: level for level, names in enumerate(LAYERS) for name in names}
    for path in ROOT.glob("mtirl_envs/**/*.py"):
        assert not {"mtirl_algos", "torch", "imitation", "numba", "pandas"} & {name[0] for name in imports(path)}, path
    for path in ROOT.glob("mtirl_algos/*/**/*.py"):
        layer = path.relative_to(ROOT).parts[1]
        for package, *rest in imports(path):
            if package == "mtirl_algos" and rest:
                assert rest[0] == layer or depth[rest[0]] > depth[layer], f"{path} imports {rest[0]}"
            assert package not in ("torch", "imitation") or layer in ("trainers", "experiments"), path


def test_no_import_runs_in_a_circle_not_even_one_for_types_or_inside_a_function():
    modules = {path.relative_to(ROOT).with_suffix("").parts: path for path in ROOT.glob("mtirl_*/**/*.py")}
    graph = {
        name: {part for found in imports(path) for part in (tuple(found), tuple(found[:-1]))} & modules.keys()
        for name, path in modules.items()
    }
    assert ("mtirl_envs", "rendering", "car") in graph["mtirl_envs", "car"]
    graphlib.TopologicalSorter(graph).prepare()


def test_the_sample_is_what_its_script_writes(tmp_path):
    python(shutil.copy(SAMPLE / "generate.py", tmp_path))
    for path in SAMPLE.glob("*.csv"):
        assert (tmp_path / path.name).read_text() == path.read_text(), path.name


def test_help_loads_nothing_heavy():
    code = "import sys; from mtirl_algos.cli import main; main(['--help'], standalone_mode=False); print(*sys.modules)"
    assert not {"numpy", "gymnasium"} & set(python("-c", code).split())


@pytest.mark.skipif(find_spec("imitation"), reason="only the plain install lacks the extra")
def test_a_missing_extra_is_one_line_with_the_install_command():
    (command,) = re.findall(r"^pip install .*", (ROOT / "README.md").read_text(encoding="utf-8"), re.MULTILINE)
    assert re.fullmatch(rf"Error: .*{re.escape(command)}.*\n", mtirl("reproduce", "car", code=2))


@pytest.mark.parametrize(
    ("script", "pattern", "low", "high"),
    [
        ("own_csv_files.py", r"animal_7 +effort +(\S+)", -1, -0.2),
        ("group_difference.py", r"effort +group\[treated\] +(\S+)", 0.3, 0.9),
        ("routes.py", r"turn +mean +(\S+)", -1.3, -0.7),
        ("thirst_and_home.py", r"2 modes[\s\S]*right mode for (\d+)", 80, 100),
        ("own_mdp.py", r"mechanic_3 +1 +(\S+)", 4, 6),
        ("render_episodes.py", r"blue step \d+, return (\S+)", 95, 100),
        pytest.param("one_shot_gridworld.py", r"adapted: regret (\S+)", 0, 2, marks=needs_imitation),
        pytest.param("from_imitation.py", r"RegularizedMCEIRL +return +(\S+)", 310, 340, marks=needs_imitation),
        pytest.param("retrain_cartpole.py", r"balances for (\d+)", 180, 200, marks=needs_imitation),
        pytest.param("ppo_on_learned_reward.py", r"true return: (\S+)", 10, 30, marks=needs_imitation),
    ],
)
def test_an_example_runs_and_finds_what_it_should(tmp_path, script, pattern, low, high):
    assert low <= float(re.search(pattern, python(ROOT / "examples" / script, cwd=tmp_path))[1]) <= high


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_manuals_code_runs_and_its_links_lead_somewhere(tmp_path, page):
    """Blocks marked python and bash are run. Installs and long experiments are marked sh."""
    text = page.read_text(encoding="utf-8")
    for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", text):
        assert (page.parent / target).exists(), target
    if not find_spec("imitation") and re.search(r"import .*(MCEIRL|AIRL|ArrayVecEnv)|from imitation", text):
        pytest.skip("needs the imitation extra")
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for language, command in {"bash": ["bash", "-ec"], "python": [sys.executable, "-c"]}.items():
        code = "".join(re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL))
        result = subprocess.run(
            [*command, code], cwd=tmp_path, env={**os.environ, "PATH": path}, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stderr


def test_kernels_are_cached_outside_the_package_and_a_change_to_one_that_another_calls_is_seen(tmp_path):
    for package in ("mtirl_algos", "mtirl_envs"):
        shutil.copytree(ROOT / package, tmp_path / package, ignore=shutil.ignore_patterns("__pycache__"))
    code = (
        "from mtirl_algos.tabular import soft_values; from mtirl_envs import TabularMDP;"
        "print(soft_values(TabularMDP([[[1], [1]]], horizon=1), [0])[0, 0])"
    )
    options = {"cwd": tmp_path, "env": {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path / "cache")}}
    assert float(python("-c", code, **options)) == pytest.approx(math.log(2))
    simd = tmp_path / "mtirl_algos" / "tabular" / "_solvers" / "simd.py"
    simd.write_text(simd.read_text("utf-8").replace("return total * ratio", "return 1 + total * ratio"), "utf-8")
    assert float(python("-c", code, **options)) == pytest.approx(1 + math.log(2))
    del options["env"]["NUMBA_CACHE_DIR"]
    python("-c", code, **options | {"env": options["env"] | {"XDG_CACHE_HOME": str(tmp_path / "home")}})
    assert list(tmp_path.glob("cache/**/*.nbi")) and not list(tmp_path.glob("mtirl_algos/**/*.nb?"))
