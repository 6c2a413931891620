"""`help()` is enough to use any exported name."""

import doctest
import inspect
import re
import tomllib
from functools import partial
from importlib.util import find_spec

import gymnasium as gym
import numpy as np
import pytest
from reference import ROOT

import mtirl_algos
import mtirl_envs
from mtirl_algos import tabular

STUB = (ROOT / "mtirl_algos" / "__init__.pyi").read_text()
NEED_TORCH = set(re.findall(r"from \.(?:trainers|experiments\.(?:car|few_shot|meta)).* as (\w+)", STUB))
PUBLIC = {
    name: getattr(package, name)
    for package in (mtirl_algos, mtirl_envs, tabular)
    for name in package.__all__
    if find_spec("imitation") or name not in NEED_TORCH
}
MEMBERS = tomllib.loads((ROOT / "docs" / "api" / "members.toml").read_text())
# Users construct neither of the two that are left out.
CALLABLES = {name: thing for name, thing in PUBLIC.items() if name not in ("InputError", "Model")} | {
    f"{owner}.{name}": member
    for owner in MEMBERS.keys() & PUBLIC.keys()
    for name in MEMBERS[owner]
    if callable(member := getattr(PUBLIC[owner], name))
}
MAIN = {
    "fit",
    "held_out",
    "compare",
    "demonstrate",
    "FastAIRL",
    "LearnedReward",
    "retrain",
    "ReptileAIRL",
    "SharedAIRL",
    "ContextAIRL",
    "RegularizedMCEIRL",
    "MultiTaskMCEIRL",
}


@pytest.mark.parametrize("name", sorted(CALLABLES))
def test_every_argument_is_named_typed_and_explained_and_so_is_the_result(name):
    thing = CALLABLES[name]
    text, signature = inspect.getdoc(thing), inspect.signature(thing.__init__ if inspect.isclass(thing) else thing)
    for parameter in [one for one in signature.parameters.values() if one.name != "self"]:
        if (name, parameter.name) == ("make_vec", "kwargs"):
            continue  # They are the keywords of whichever environment the id names.
        assert parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL), parameter
        assert parameter.annotation is not parameter.empty and not re.search(r": Any\b", str(parameter)), parameter
        assert re.search(rf"^    {parameter.name}: \S", text.partition("Args:\n")[2], re.MULTILINE), parameter
    assert inspect.isclass(thing) or signature.return_annotation in (None, "None") or "Returns:\n" in text
    assert name not in MAIN or ("Example:\n" in text and "Raises:\n" in text)


@pytest.mark.parametrize("name", sorted(name for name, thing in CALLABLES.items() if ">>>" in inspect.getdoc(thing)))
def test_a_docstrings_example_runs(name, monkeypatch):
    monkeypatch.chdir(ROOT)
    names = PUBLIC | {"gym": gym, "np": np, "partial": partial}
    example = doctest.DocTestParser().get_doctest(inspect.getdoc(CALLABLES[name]), names, name, None, 0)
    assert doctest.DocTestRunner().run(example).failed == 0
