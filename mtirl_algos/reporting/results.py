"""The folder that ``mtirl fit`` and ``mtirl adapt`` write."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from mtirl_algos._runtime.archive import saved_kind
from mtirl_algos._runtime.atomic import PathLike, check_writable, refuse_to_replace, staged_files
from mtirl_algos._runtime.progress import progress_bar
from mtirl_algos.data.tables import write_table
from mtirl_algos.evaluation.heldout import TEST_FILE, HeldOut
from mtirl_algos.model.model import Model
from mtirl_algos.model.storage import KIND, save_model
from mtirl_algos.model.summary import shows_population
from mtirl_algos.reporting.report import render_report
from mtirl_envs.errors import InputError

_OPENINGS = {
    "weights.csv": b"task,feature,weight,std_error\n",
    "population.csv": b"feature,term,estimate,std_error,low,high\n",
    "differences.csv": b"task,feature,group,difference,std_error,low,high\n",
    "clusters.csv": b"task,episode,cluster,probability\n",
    "switching.csv": b"task,feature,weight,std_error\n",
    "modes.csv": b"task,episode,step,mode,probability\n",
    "scores.csv": b"task,decisions,model,single,joint,counts,uniform\n",
    "report.html": b'<!doctype html><html lang="en"><head><meta charset="utf-8"><meta name="viewport"',
}
FILES = ("summary.json", "model.npz", *_OPENINGS)


def summarize_fit(model: Model, scores: HeldOut | None = None, std_errors: bool | None = None) -> dict[str, Any]:
    """The content of ``summary.json``."""
    if (training := model.training) is None:
        raise InputError("A loaded model has no training data to summarise.")
    problem, episodes = model.problem, training.episodes
    mdps = [domain.mdp for domain in problem.domains.values]
    outside = len(episodes.step) - sum(len(covered.step) for _, _, covered in problem.shown(training))

    def distinct(name: str) -> Any:
        values = list(dict.fromkeys(getattr(mdp, name) for mdp in mdps))
        return values if len(values) > 1 else values[0]

    rare = {
        "goals": episodes.goal is not None and len(np.unique(episodes.goal)),
        "histories": problem.history and len(problem.history.keys),
        "modes" if model.switching else "clusters": model.shares is not None and len(model.shares),
        "rows_without_an_action": training.n_unacted,
    }
    summary: dict[str, Any] = {
        "converged": model.converged,
        "train_log_likelihood": float(model.log_likelihoods(training).sum()),
        "counts": {
            "tasks": len(training.tasks),
            "episodes": len(episodes),
            "decisions": len(episodes.step),
            "states": max(mdp.n_states for mdp in mdps),
            "terminal_states": min(int(mdp.terminal.sum()) for mdp in mdps),
            "actions": max(mdp.n_actions for mdp in mdps),
            "features": len(model.feature_names),
            **{name: count for name, count in (rare | {"skipped_decisions": outside}).items() if count},
        },
        "settings": {
            **asdict(model.settings),
            "cluster_by": model.settings.clusters and model.settings.cluster_by,
            "features": problem.feature_kind,
            "history": (problem.history and problem.history.length) or None,
            "horizon": distinct("horizon"),
            "discount": distinct("discount"),
            "transitions": "estimated" if problem.estimated else "given" if len(mdps) == 1 else "given by task",
        },
        "outliers": model.outliers,
    }
    if model.discount_lead is not None:
        summary["discount_lead"] = model.discount_lead
    if model.discount_interval:
        summary["discount_interval"] = model.discount_interval._asdict()
    if problem.covariates:
        summary["covariates"] = problem.covariates.terms
    if model.wants_errors(std_errors) and not model.switching:
        summary["robust_errors"] = bool(model.dependence and model.dependence.degrees)
    if scores:
        summary["test" if scores.method == TEST_FILE else "cross_validation"] = scores.overall
        summary["held_out"] = {
            "method": scores.method,
            "decisions": int(scores.by_task["decisions"].sum()),
            "differences": json.loads(scores.differences.to_json(orient="index")),
            "advice": scores.advice,
            "new_tasks": scores.new_tasks,
        }
    return summary


@progress_bar("Writing the results")
def write_results(
    model: Model, out: PathLike, scores: HeldOut | None = None, std_errors: bool | None = None, overwrite: bool = False
) -> dict[str, Any]:
    """Write what ``mtirl fit`` does: the tables, the model and the report, all or nothing.

    Args:
        model: from `fit` or `Model.adapt`.
        out: a folder. Earlier results in it are replaced, and other files are left alone.
        scores: from `held_out`.
        std_errors: whether to compute them. By default, for up to 300 features.
        overwrite: also replace a file of the same name that mtirl did not write, or that was changed since.

    Returns:
        The content of ``summary.json``.

    Raises:
        InputError: if such a file is in the way, or the model was loaded and so has no training data.
    """
    out = Path(out)
    summary, std_errors = summarize_fit(model, scores, std_errors), model.wants_errors(std_errors)
    tables = {"weights.csv": model.weights_table(std_errors)}
    if std_errors and len(differences := model.differences_table()):
        tables["differences.csv"] = differences
    if shows_population(model, std_errors) or (std_errors and model.pooled):
        tables["population.csv"] = model.population_table()
    if model.switching:
        tables["modes.csv"] = model.modes_table()
        tables["switching.csv"] = model.switching.weights_table()
    elif model.shares is not None:
        tables["clusters.csv"] = model.clusters_table()
    if scores:
        tables["scores.csv"] = scores.by_task.reset_index()
    with staged_files(lambda staged: claim_results(out, [path.name for path in staged], overwrite)) as stage:
        index = stage(out / "summary.json")
        for name, table in tables.items():
            write_table(table, stage(out / name))
        save_model(model, stage(out / "model.npz"))
        stage(out / "report.html").write_text(render_report(model, scores, summary, std_errors), encoding="utf-8")
        summary["files"] = {name: _digest(stage(out / name)) for name in (*tables, "model.npz", "report.html")}
        index.write_text(json.dumps(summary, indent=2) + "\n", encoding="utf-8")
    return summary


def claim_results(out: Path, names: Iterable[str], overwrite: bool) -> list[Path]:
    """Check that files of these `names` may be written into `out`, and return the earlier results there."""
    check_writable(out, folder=True)
    earlier, paths = _earlier_results(out), [out / name for name in names]
    for path in paths:
        check_writable(path)
    if not overwrite:
        refuse_to_replace(path for path in paths if path not in earlier)
    return earlier


def _earlier_results(out: Path) -> list[Path]:
    """The summary vouches for the other files by their digests. Where it has none, they are known by how they begin."""
    try:
        summary = json.loads((out / "summary.json").read_bytes())
    except OSError, ValueError:
        return []
    if not isinstance(summary, dict) or not {"train_log_likelihood", "counts", "settings"} <= summary.keys():
        return []

    def is_ours(path: Path) -> bool:
        if isinstance(summary.get("files"), dict):
            return summary["files"].get(path.name) == _digest(path)
        return (
            path.read_bytes().startswith(_OPENINGS[path.name]) if path.name in _OPENINGS else saved_kind(path) == KIND
        )

    return [out / FILES[0], *(out / name for name in FILES[1:] if (out / name).is_file() and is_ours(out / name))]


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
