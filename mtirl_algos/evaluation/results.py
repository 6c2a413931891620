"""The folder that ``mtirl fit`` and ``mtirl adapt`` write."""

import json
from dataclasses import asdict
from typing import Any

from mtirl_algos.data.atomic import PathLike, staged_folder
from mtirl_algos.data.model import Model
from mtirl_algos.data.storage import save_model
from mtirl_algos.data.tables import write_table
from mtirl_algos.evaluation.heldout import TEST_FILE, HeldOut
from mtirl_algos.evaluation.report import render_report
from mtirl_envs.errors import InputError

FILES = ("weights.csv", "differences.csv", "clusters.csv", "scores.csv", "summary.json", "model.npz", "report.html")


def summarize_fit(model: Model, scores: HeldOut | None = None) -> dict[str, Any]:
    """The content of ``summary.json``."""
    if (training := model.training) is None:
        raise InputError("A loaded model has no training data to summarise.")
    mdp, episodes = model.domain.mdp, training.episodes
    summary: dict[str, Any] = {
        "converged": model.converged,
        "train_log_likelihood": float(model.log_likelihoods(episodes, len(training.tasks)).sum()),
        "counts": {
            "tasks": len(training.tasks),
            "episodes": len(episodes),
            "decisions": len(episodes.step),
            "states": mdp.n_states,
            "terminal_states": int(mdp.terminal.sum()),
            "actions": mdp.n_actions,
            "features": model.features.size,
            **({} if model.shares is None else {"clusters": len(model.shares)}),
            **({"skipped_decisions": training.skipped} if training.skipped else {}),
        },
        "settings": {
            **asdict(model.settings),
            "features": model.features.kind,
            "horizon": mdp.horizon,
            "discount": mdp.discount,
            "transitions": "estimated" if model.domain.estimated else "given",
        },
    }
    if scores:
        summary["test" if scores.method == TEST_FILE else "cross_validation"] = scores.overall
        summary["held_out"] = {"method": scores.method, "decisions": int(scores.by_task["decisions"].sum())}
    return summary


def write_results(
    model: Model, out: PathLike, scores: HeldOut | None = None, std_errors: bool | None = None
) -> dict[str, Any]:
    """Write the tables, the model and the report into `out`, all or nothing, and return the summary."""
    summary, std_errors = summarize_fit(model, scores), model.wants_errors(std_errors)
    tables = {"weights.csv": model.weights_table(std_errors)}
    if std_errors and len(differences := model.differences_table()):
        tables["differences.csv"] = differences
    if model.shares is not None:
        tables["clusters.csv"] = model.clusters_table()
    if scores:
        tables["scores.csv"] = scores.by_task.reset_index()
    with staged_folder(out, FILES) as folder:
        for name, table in tables.items():
            write_table(table, folder / name)
        save_model(model, folder)
        (folder / "summary.json").write_text(json.dumps(summary, indent=2) + "\n", encoding="utf-8")
        (folder / "report.html").write_text(render_report(model, scores, summary, std_errors), encoding="utf-8")
    return summary
