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


@pytest.mark.parametrize("folder", [SAMPLE, ROOT / "examples" / "foraging"], ids=lambda folder: folder.name)
def test_the_sample_is_what_its_script_writes(tmp_path, folder):
    python(shutil.copy(folder / "generate.py", tmp_path))
    for path in folder.glob("*.csv"):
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
        pytest.param("ppo_on_learned_reward.py", r"true return: (\S+)", 10, 30, marks=needs_imitation),
    ],
)
def test_an_example_runs_and_finds_what_it_should(tmp_path, script, pattern, low, high):
    assert low <= float(re.search(pattern, python(ROOT / "examples" / script, cwd=tmp_path))[1]) <= high


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def anchors(page):
    """Those that GitHub gives its headings."""
    return {
        re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in re.findall(r"(?m)^#+ (.*)", prose(page))
    }


def is_printed(shown, printed):
    """Words and whole numbers must be equal. Decimals may differ by 5 %, or by 5 in their last digit."""

    def agree(ours, theirs):
        if not all(re.fullmatch(r"[-+]?\d+\.\d+", word) for word in (ours, theirs)):
            return ours == theirs
        return float(theirs) == pytest.approx(float(ours), rel=0.05, abs=5 * 0.1 ** len(ours.partition(".")[2]))

    shown, printed = (re.findall(r"[-+]?\d+\.\d+|\w+|\S", text) for text in (shown, printed))
    return any(all(map(agree, shown, printed[first:], strict=False)) for first in range(len(printed) - len(shown) + 1))


@pytest.mark.parametrize(
    "page", [*PAGES, ROOT / "CHANGELOG.md", *ROOT.glob("docs/api/*.md")], ids=lambda page: str(page.relative_to(ROOT))
)
def test_the_manuals_links_lead_to_files_and_headings_that_exist(page):
    for link in re.findall(r'(?:\]\(|<img src=")(?!https?:)([^)"]+)', prose(page)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists() and (not anchor or anchor in anchors(target)), link


def test_the_manuals_front_page_quotes_only_figures_that_the_results_pages_give():
    rows = re.findall(r"(?m)^\|.*\((docs/results[\w-]*\.md)#[\w-]+\).*?\|.*?\|(.*)", prose(PAGES[0]))
    assert len(rows) > 3
    for page, cells in rows:
        assert set(re.findall(r"−?\d+\.\d+", cells)) <= set(re.findall(r"−?\d+\.\d+", prose(ROOT / page))), cells


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_manuals_code_runs_and_prints_what_it_shows(tmp_path, page):
    """Blocks marked bash and then those marked python are run, and those marked output must be among what they print.

    Installs and long experiments are marked sh.
    """
    text, printed = page.read_text(encoding="utf-8"), ""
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
        printed += result.stdout
    for shown in re.findall(r"```output\n(.*?)```", text, re.DOTALL):
        assert is_printed(shown, printed), f"The page shows:\n{shown}\nIts code prints:\n{printed}"


@pytest.mark.skipif(not find_spec("griffe2md"), reason="needs the dev extra")
def test_the_api_references_check_finds_a_stale_page_a_missing_docstring_and_an_unknown_argument(tmp_path):
    for folder in ("mtirl_algos", "mtirl_envs", "docs/api"):
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("__pycache__"))
    (tmp_path / "mtirl_algos" / "evaluation" / "distances.py").write_text(
        'def regret(): ...\ndef epic_distance(mdp):\n    """A distance.\n\n    Args:\n        gone: absent.\n    """'
    )
    result = subprocess.run([sys.executable, tmp_path / "docs/api/build.py", "--check"], capture_output=True, text=True)
    assert result.returncode == 1
    for fault in ("regret has no docstring", "'gone' does not appear", "tabular.md is out of date"):
        assert fault in result.stderr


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
