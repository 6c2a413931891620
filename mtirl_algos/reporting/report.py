"""``report.html``: one page with no scripts and no outside files. This finds what its template shows."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader

from mtirl_algos._runtime.keywords import keyword
from mtirl_algos.evaluation.heldout import HeldOut
from mtirl_algos.model.model import Model
from mtirl_algos.model.summary import clearest_terms, population_title, shows_population
from mtirl_algos.reporting.choice_rates import choice_rates
from mtirl_algos.reporting.figures import COLORS, interval_plot, rates_plot, report_style, shade
from mtirl_algos.reporting.maps import maps
from mtirl_algos.reporting.modes import switches
from mtirl_algos.reporting.remarks import counted, remarks

_MAX_FEATURES, _MAX_ROWS, _MAX_GROUPS = 16, 60, 5
_TEMPLATES = Environment(loader=PackageLoader("mtirl_algos", "reporting"), autoescape=True, trim_blocks=True)
_TEMPLATES.globals.update(keyword=keyword, counted=counted, remarks=remarks, max_rows=_MAX_ROWS, colors=COLORS)


@report_style()
def render_report(model: Model, scores: HeldOut | None, summary: Mapping[str, Any], std_errors: bool) -> str:
    rates = choice_rates(model)
    fields: dict[str, Any] = {
        "gaps": std_errors and _unidentified(model),
        **_weights(model, std_errors),
        **maps(model, std_errors, rates.decisions if rates else None),
        **(switches(model) if model.switching else {}),
    }
    if shows_population(model, std_errors):
        table = model.population_table(centred=True)
        fields |= {"population": clearest_terms(table, _MAX_ROWS), "population_title": population_title(model)}
    if rates:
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
