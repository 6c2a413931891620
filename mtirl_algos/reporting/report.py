"""``report.html``: one page with no scripts and no outside files."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from html import escape
from itertools import islice
from typing import Any

import numpy as np

from mtirl_algos._runtime.keywords import keyword
from mtirl_algos.evaluation.heldout import MODELS, HeldOut
from mtirl_algos.model.model import Model
from mtirl_algos.reporting.grids import grid_cells
from mtirl_algos.reporting.remarks import counted, remarks
from mtirl_algos.reporting.svg import COLORS, grid_map, interval_plot, shade
from mtirl_algos.tabular import uniform_policy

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
    settings = ", ".join(f"{name} {value}" for name, value in summary["settings"].items() if value is not None)
    status = "<p>The fit <b>converged</b>."
    if not model.converged:
        status = '<p class="alert">The fit <b>did not converge</b>, so do not rely on the weights.'
        status += " At strength 0 the optimum may be at infinity." * model.fit.prior.flat
    page = f"{status} Its training log-likelihood is {summary['train_log_likelihood']:,.3f} nats.</p>"
    page += f"<p>Data: {counted(summary)}.<br>Settings: {escape(settings)}.</p>"
    page += "".join(f"<p>{escape(line)}</p>" for line in remarks(summary))
    if model.shares is not None:
        rows = [(name, [f"<td>{share:.1%}</td>"]) for name, share in zip(model.tasks, model.shares, strict=True)]
        page += _table(["cluster", "share of episodes"], rows)
    return page


def _scores(scores: HeldOut | None) -> str:
    if scores is None:
        return "<h2>Held-out scores</h2><p>None. They need a test file, or cross-validation.</p>"

    def cells(row: Mapping[str, float]) -> list[str]:
        best = max(row[name] for name in MODELS)
        texts = [f"<b>{row[name]:.4f}</b>" if row[name] == best else f"{row[name]:.4f}" for name in MODELS]
        return [f"<td>{text}</td>" for text in (f"{row['decisions']:,.0f}", *texts)]

    rows = [("all tasks", cells({"decisions": scores.by_task["decisions"].sum(), **scores.overall}))]
    gaps = [f"<td>{gap:+.4f}<br>± {error:.4f}</td>" for gap, error in scores.differences.to_numpy()]
    rows.append(("less the model", ["<td></td>"] * 2 + gaps))
    rows += [(str(task), cells(row)) for task, row in scores.by_task[:_MAX_ROWS].iterrows()]
    return (
        f"<h2>Held-out scores</h2><p>Mean log-likelihood per decision, in nats ({scores.method}). Higher is better. "
        "<i>single</i> fits each task alone, <i>joint</i> fits one reward to all, and <i>counts</i> repeats how often "
        "each action was taken in each state. A ± is a standard error.</p>"
        + f'<p class="alert">{escape(scores.advice)}</p>' * bool(scores.advice)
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
    note = f"<p>Standard errors were not computed, so any weight may be unidentified. Give {keyword('std_errors')}.</p>"
    if std_errors:
        found, note = model.uncertainty.errors, _identification(model)
        centred = np.isinf(found.absolute) & np.isfinite(found.relative)
        values, errors = np.where(centred, found.difference, values), np.where(centred, found.relative, found.absolute)
    known = np.isfinite(errors)
    clearest = np.lexsort((-np.abs(values).mean(axis=0), -np.abs(values / np.maximum(errors, 1e-12)).mean(axis=0)))
    shown = np.sort(clearest[:_MAX_FEATURES])
    # Outliers go first, so that they are among the few that are shown.
    outlying = np.isin(np.arange(len(values)), model.fit.outliers)
    order, features = np.argsort(~outlying, kind="stable"), [model.feature_names[j] for j in shown]
    tasks = [model.tasks[task] + " (outlier)" * int(outlying[task]) for task in order]
    values, errors, known = (part[order][:, shown] for part in (values, errors, known))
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
        + _first(len(shown), len(model.feature_names), "features, the clearest", "weights.csv")
        + _first(len(COLORS), len(tasks), "tasks", "weights.csv")
        + "<h2>Tasks side by side</h2>"
        + "<p>Each cell has its standard error. A dash is a weight that the data do not identify.</p>" * std_errors
        + _table(["task", *features], rows, "small")
        + _first(_MAX_ROWS, len(tasks), "tasks", "weights.csv")
    )


def _maps(model: Model, std_errors: bool) -> str:
    pictures: dict[int, tuple[np.ndarray, np.ndarray]] = {}
    grids, room = cache(grid_cells), _MAX_MAP_CELLS
    for number, task in enumerate(islice(model.tasks, _MAX_MAPS)):
        domain = model.domain_of(task)
        if domain.mdp.n_states > _MAX_MAP_CELLS or (cells := grids(domain)) is None:
            continue
        if (room := room - cells.size) < 0 and pictures:
            break
        rewards = model.reward(task).reshape(domain.mdp.n_states, -1)
        reward = np.where(domain.mdp.terminal, rewards[:, 0], (rewards * uniform_policy(domain.mdp)).sum(axis=1))
        values = np.where(cells >= 0, reward[cells], np.nan)
        pictures[number] = values - np.nanmedian(values), cells
    if not pictures:
        return ""
    everything = np.concatenate([values.ravel() for values, _ in pictures.values()])
    # Rare, large penalties would otherwise wash out everything else.
    limit = float(max(np.nanmax(everything), -np.nanquantile(everything, 0.05)))
    dotted, figures = std_errors and model.problem.features.values[0].kind == "state", []
    for number, (values, cells) in pictures.items():
        dots = np.zeros(cells.shape, dtype=bool)
        if dotted:
            errors = model.uncertainty.errors
            dots = np.minimum(errors.absolute[number], errors.relative[number])[cells] > limit / 4
        caption = f"<figcaption>{escape(model.tasks[number])}</figcaption>"
        figures.append(f"<figure>{grid_map(values, limit, dots)}{caption}</figure>")
    note = "Where no one went, the map shows the prior."
    if dotted:
        note = f"A dot marks a cell that the data leave uncertain, with a standard error above {limit / 4:.2g}."
    return (
        f"<h2>Reward maps</h2><p>Each cell's reward less the median cell's, from red (−{limit:.2g} or less) to blue "
        f"(+{limit:.2g}). Walls are grey. {note}</p>"
        + "".join(figures)
        + _first(len(figures), len(model.tasks), "tasks", "weights.csv")
    )
