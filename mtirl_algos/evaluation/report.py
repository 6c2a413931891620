"""``report.html``: one page with no scripts and no outside files."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import Any

import numpy as np

from mtirl_algos.data.model import Model
from mtirl_algos.evaluation.grids import grid_cells
from mtirl_algos.evaluation.heldout import MODELS, HeldOut
from mtirl_algos.evaluation.svg import COLORS, grid_map, interval_plot, shade
from mtirl_algos.tabular import uniform_policy
from mtirl_envs.arrays import FloatArray

_MAX_FEATURES, _MAX_ROWS, _MAX_MAPS, _MAX_MAP_CELLS = 16, 60, 12, 40_000
_STYLE = """
body{font:15px/1.5 system-ui,sans-serif;color:#1c2026;background:#fff;max-width:920px;margin:2rem auto;padding:0 1rem}
h2{margin-top:2.2rem;border-bottom:1px solid #d5d8dd}table{border-collapse:collapse;font-variant-numeric:tabular-nums}
td,th{padding:.15rem .6rem;text-align:right;white-space:nowrap}
th:first-child,td:first-child{text-align:left}
thead{border-bottom:1px solid #555}.scroll{overflow-x:auto}.small{font-size:12px}
.small td,.small th{padding:.15rem .3rem}
svg text{font-size:13px}.legend span{margin-right:1rem;white-space:nowrap}.alert{background:#fde8e4;padding:.6rem 1rem}
figure{display:inline-block;width:210px;margin:0 16px 12px 0;overflow-wrap:anywhere;vertical-align:top}
.map{outline:1px solid #999}.map rect{shape-rendering:crispEdges}
"""


def render_report(model: Model, scores: HeldOut | None, summary: Mapping[str, Any], std_errors: bool) -> str:
    sections = [_overview(model, summary), _scores(scores), _weights(model, std_errors), _maps(model, std_errors)]
    return (
        '<!doctype html><html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        f"<title>mtirl report</title><style>{_STYLE}</style></head><body><h1>What each task values</h1>\n"
        + "\n".join(sections)
        + "</body></html>\n"
    )


def _table(header: Sequence[str], rows: Iterable[tuple[str, Iterable[str]]], style: str = "") -> str:
    """`header` and each row's name are text. Its cells are HTML."""
    head = "".join(f"<th>{escape(name)}</th>" for name in header)
    body = "".join(f"<tr><th>{escape(name)}</th>{''.join(cells)}</tr>" for name, cells in rows)
    return f'<div class="scroll {style}"><table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table></div>'


def _first(shown: int, total: int, what: str, file: str) -> str:
    return f"<p>These are {shown:,} of {total:,} {what}. All are in {file}.</p>" if shown < total else ""


def _overview(model: Model, summary: Mapping[str, Any]) -> str:
    counts = ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in summary["counts"].items())
    settings = ", ".join(f"{name} {value}" for name, value in summary["settings"].items() if value is not None)
    status = "<p>The fit <b>converged</b>."
    if not model.converged:
        status = '<p class="alert">The fit <b>did not converge</b>, so do not rely on the weights.'
        status += " At strength 0 the optimum may be at infinity." * model.fit.prior.flat
    page = f"{status} Its training log-likelihood is {summary['train_log_likelihood']:,.3f} nats.</p>"
    page += f"<p>Data: {counts}.<br>Settings: {escape(settings)}.</p>"
    if model.domain.estimated:
        page += "<p>The dynamics were <b>estimated from the demonstrations</b>. An action that was never taken in a"
        page += " state counts as unavailable there, and the intervals treat the estimate as exact.</p>"
    if model.shares is not None:
        rows = [(name, [f"<td>{share:.1%}</td>"]) for name, share in zip(model.tasks, model.shares, strict=True)]
        page += _table(["cluster", "share of episodes"], rows)
    return page


def _scores(scores: HeldOut | None) -> str:
    if scores is None:
        return "<h2>Held-out scores</h2><p>None. They need a test file, or cross-validation over several episodes.</p>"

    def cells(row: Mapping[str, float]) -> list[str]:
        best = max(row[name] for name in MODELS)
        texts = [f"<b>{row[name]:.4f}</b>" if row[name] == best else f"{row[name]:.4f}" for name in MODELS]
        return [f"<td>{text}</td>" for text in (f"{row['decisions']:,.0f}", *texts)]

    rows = [("all tasks", cells({"decisions": scores.by_task["decisions"].sum(), **scores.overall}))]
    rows += [(str(task), cells(row)) for task, row in scores.by_task[:_MAX_ROWS].iterrows()]
    return (
        f"<h2>Held-out scores</h2><p>Mean log-likelihood per decision, in nats ({scores.method}). Higher is better. "
        "<i>single</i> fits each task alone, <i>joint</i> fits one reward to all, and <i>counts</i> repeats how often "
        "each action was taken in each state.</p>"
        + _table(["task", "decisions", *MODELS], rows)
        + _first(_MAX_ROWS, len(scores.by_task), "tasks", "scores.csv")
    )


def _identification(model: Model) -> str:
    errors, names = model.uncertainty.errors, model.feature_names
    if np.isfinite(errors.absolute).all():
        return "<p>The data identify every weight.</p>"
    task = np.isinf(errors.absolute).sum(axis=1).argmax()
    unplaced = np.isinf(errors.absolute[task])
    compared = unplaced & np.isfinite(errors.relative[task])
    members = np.flatnonzero(compared)
    groups = np.unique(errors.group[task, members])
    lines = [
        f"Only differences are identified among {names.listing(members[errors.group[task, members] == group])}."
        " They are shown less their mean."
        for group in groups[:5]
    ]
    lines += [f"The same holds within {len(groups) - 5:,} more groups."] * (len(groups) > 5)
    if (unplaced & ~compared).any():
        lines.append(
            f"The data cannot tell {names.listing(np.flatnonzero(unplaced & ~compared))} from the other weights."
        )
    alike = (np.isinf(errors.absolute) == unplaced).all()
    return (
        "<p>A reward is identified only up to shaping and a constant, and only where the demonstrations go."
        + ("" if alike else f" Tasks differ in this. For {escape(model.tasks[task])}, which has the most open weights:")
        + f"</p><ul>{''.join(f'<li>{escape(line)}</li>' for line in lines)}</ul>"
    )


def _weights(model: Model, std_errors: bool) -> str:
    values, errors = model.fit.weights, np.full(model.fit.weights.shape, np.inf)
    note = "<p>Standard errors were not computed, so any weight may be unidentified. Ask with --std-errors.</p>"
    if std_errors:
        found, note = model.uncertainty.errors, _identification(model)
        centred = np.isinf(found.absolute) & np.isfinite(found.relative)
        values, errors = np.where(centred, found.difference, values), np.where(centred, found.relative, found.absolute)
    known = np.isfinite(errors)
    clearest = np.lexsort((-np.abs(values).mean(axis=0), -np.abs(values / np.maximum(errors, 1e-12)).mean(axis=0)))
    shown = np.sort(clearest[:_MAX_FEATURES])
    features, tasks = [model.feature_names[j] for j in shown], list(model.tasks)
    values, errors, known = values[:, shown], errors[:, shown], known[:, shown]
    limit = 1.6 * np.abs(values).max()

    def cell(task: int, j: int) -> str:
        if std_errors and not known[task, j]:
            return '<td title="not identified">–</td>'
        error = f"<br>± {errors[task, j]:.2g}" if std_errors else ""
        return f'<td style="background:{shade(values[task, j], limit)}">{values[task, j]:.3g}{error}</td>'

    rows = [(name, [cell(task, j) for j in range(len(shown))]) for task, name in enumerate(tasks[:_MAX_ROWS])]
    few = slice(len(COLORS))
    return (
        f"<h2>Weights</h2>{note}<p>Lines are 95 % intervals. A hollow dot has none, and may be only the prior.</p>"
        + interval_plot(features, tasks[few], values[few], errors[few])
        + _first(len(shown), model.features.size, "features, the clearest", "weights.csv")
        + _first(len(COLORS), len(tasks), "tasks", "weights.csv")
        + "<h2>Tasks side by side</h2>"
        + "<p>Each cell has its standard error. A dash is a weight that the data do not identify.</p>" * std_errors
        + _table(["task", *features], rows, "small")
        + _first(_MAX_ROWS, len(tasks), "tasks", "weights.csv")
    )


def _maps(model: Model, std_errors: bool) -> str:
    if model.domain.mdp.n_states > _MAX_MAP_CELLS or (cells := grid_cells(model.domain)) is None:
        return ""
    mdp = model.domain.mdp

    def picture(weights: FloatArray) -> FloatArray:
        reward = (model.features.reward(weights).reshape(mdp.n_states, -1) * uniform_policy(mdp)).sum(axis=1)
        values = np.where((cells >= 0) & ~mdp.terminal[cells], reward[cells], np.nan)
        return values - np.nanmedian(values)

    pictures = [picture(weights) for weights in model.fit.weights[: min(_MAX_MAPS, _MAX_MAP_CELLS // cells.size or 1)]]
    # Rare, large penalties would otherwise wash out everything else.
    limit = float(max(np.nanmax(pictures), -np.nanquantile(pictures, 0.05)))
    doubtful, note = np.zeros((len(pictures), *cells.shape), dtype=bool), "Where no one went, the map shows the prior."
    if std_errors and model.features.kind == "state":
        errors = model.uncertainty.errors
        doubtful = np.minimum(errors.absolute, errors.relative)[: len(pictures), cells] > limit / 4
        note = f"A dot marks a cell that the data leave uncertain, with a standard error above {limit / 4:.2g}."
    figures = [
        f"<figure>{grid_map(values, limit, dots)}<figcaption>{escape(task)}</figcaption></figure>"
        for values, dots, task in zip(pictures, doubtful, model.tasks, strict=False)
    ]
    return (
        f"<h2>Reward maps</h2><p>Each cell's reward less the median cell's, from red (−{limit:.2g} or less) to blue "
        f"(+{limit:.2g}). Walls are grey. {note}</p>"
        + "".join(figures)
        + _first(len(figures), len(model.tasks), "tasks", "weights.csv")
    )
