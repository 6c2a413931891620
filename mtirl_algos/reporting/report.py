"""``report.html``: one page with no scripts and no outside files. This finds what its template shows."""

from collections.abc import Mapping
from functools import cache, partial
from itertools import islice
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader

from mtirl_algos._runtime.keywords import keyword
from mtirl_algos.evaluation.heldout import HeldOut
from mtirl_algos.model.model import Model
from mtirl_algos.model.summary import clearest_terms, population_title
from mtirl_algos.reporting.choice_rates import choice_rates
from mtirl_algos.reporting.figures import COLORS, grid_map, interval_plot, rates_plot, report_style, shade
from mtirl_algos.reporting.grids import grid_cells
from mtirl_algos.reporting.remarks import counted, remarks
from mtirl_algos.tabular import uniform_policy

_MAX_FEATURES, _MAX_ROWS, _MAX_GROUPS, _MAX_MAPS, _MAX_MAP_CELLS = 16, 60, 5, 12, 40_000
_TEMPLATES = Environment(loader=PackageLoader("mtirl_algos", "reporting"), autoescape=True, trim_blocks=True)
_TEMPLATES.globals.update(keyword=keyword, counted=counted, remarks=remarks, max_rows=_MAX_ROWS, colors=COLORS)


@report_style()
def render_report(model: Model, scores: HeldOut | None, summary: Mapping[str, Any], std_errors: bool) -> str:
    fields: dict[str, Any] = {
        "gaps": std_errors and _unidentified(model),
        **_weights(model, std_errors),
        **_maps(model, std_errors),
    }
    if std_errors and model.has_population:
        table = model.population_table(centred=True)
        fields |= {"population": clearest_terms(table, _MAX_ROWS), "population_title": population_title(model)}
    if rates := choice_rates(model):
        fields |= {"rates": rates.overall, "rates_plot": rates_plot(rates.observed, rates.simulated)}
    template = _TEMPLATES.get_template("report.html.j2")
    return template.render(fields, model=model, scores=scores, summary=summary, std_errors=std_errors)


def _unidentified(model: Model) -> dict[str, Any] | None:
    """The weights that the data leave open, in the task that has most."""
    errors, names = model.uncertainty.errors, model.feature_names
    if not (unplaced := np.isinf(errors.absolute)).any():
        return None
    task = unplaced.sum(axis=1).argmax()
    compared = unplaced[task] & np.isfinite(errors.relative[task])
    groups = np.unique(errors.group[task, compared])
    return {
        "task": model.tasks[task],
        "differ": (unplaced != unplaced[task]).any(),
        "groups": [
            names.listing(np.flatnonzero(compared & (errors.group[task] == one))) for one in groups[:_MAX_GROUPS]
        ],
        "more": len(groups) - _MAX_GROUPS,
        "alone": names.listing(np.flatnonzero(unplaced[task] & ~compared)),
    }


def _weights(model: Model, std_errors: bool) -> dict[str, Any]:
    values, errors = model.fit.weights, np.full(model.fit.weights.shape, np.inf)
    if std_errors:
        found = model.uncertainty.errors
        centred = np.isinf(found.absolute) & np.isfinite(found.relative)
        values, errors = np.where(centred, found.difference, values), np.where(centred, found.relative, found.absolute)
    clearest = np.lexsort((-np.abs(values).mean(axis=0), -np.abs(values / np.maximum(errors, 1e-12)).mean(axis=0)))
    shown = np.sort(clearest[:_MAX_FEATURES])
    # Outliers go first, so that they are among the few that are shown.
    outlying = np.isin(np.arange(len(values)), model.fit.outliers)
    order, features = np.argsort(~outlying, kind="stable")[:_MAX_ROWS], [model.feature_names[j] for j in shown]
    values, errors = (part[order][:, shown] for part in (values, errors))
    return {
        "tasks": [model.tasks[task] + " (outlier)" * int(outlying[task]) for task in order],
        "features": features,
        "plot": interval_plot(features, values[: len(COLORS)], errors[: len(COLORS)]),
        "cells": np.stack([values, errors, np.isfinite(errors)], axis=-1).tolist(),
        "shade": partial(shade, limit=1.6 * np.abs(values).max()),
    }


def _maps(model: Model, std_errors: bool) -> dict[str, Any]:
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
        return {}
    everything = np.concatenate([values.ravel() for values, _ in pictures.values()])
    # Rare, large penalties would otherwise wash out everything else.
    limit = float(max(np.nanmax(everything), -np.nanquantile(everything, 0.05)))
    doubt, maps = limit / 4 if std_errors and model.problem.features.values[0].kind == "state" else None, {}
    for number, (values, cells) in pictures.items():
        dots = np.zeros(cells.shape, dtype=bool)
        if doubt:
            errors = model.uncertainty.errors
            dots = np.minimum(errors.absolute[number], errors.relative[number])[cells] > doubt
        maps[model.tasks[number]] = grid_map(values, limit, dots)
    return {"maps": maps, "limit": limit, "doubt": doubt}
