"""A model in a few lines, for a terminal or a notebook."""

import re
from collections.abc import Mapping
from html import escape

import pandas as pd

from mtirl_algos.model.estimates import Estimates

_MOST_ROWS, _MOST_COLUMNS = 24, 8
_NUMBER = "{:.3g}".format


def as_text(model: Estimates) -> str:
    lines, table = _summary(model)
    return "\n".join(
        [*lines, table.to_string(index=False, max_rows=_MOST_ROWS, max_cols=_MOST_COLUMNS, float_format=_NUMBER)]
    )


def as_html(model: Estimates) -> str:
    lines, table = _summary(model)
    cells = table.to_html(index=False, max_rows=_MOST_ROWS, max_cols=_MOST_COLUMNS, float_format=_NUMBER)
    return f"<p>{'<br>'.join(map(escape, lines))}</p>{cells}"


def in_words(counts: Mapping[str, int]) -> str:
    """As in "1 task, 30 decisions"."""
    parts = (f"{number:,} {name.replace('_', ' ')}" for name, number in counts.items())
    return ", ".join(_singular(part) if part.startswith("1 ") else part for part in parts)


def _singular(phrase: str) -> str:
    return re.sub(r"s\b", "", phrase.replace("histories", "history"), count=1)


def _summary(model: Estimates) -> tuple[list[str], pd.DataFrame]:
    mdp, kind = (
        model.problem.domains.values[0].mdp,
        "tasks" if model.shares is None else "modes" if model.switching else "clusters",
    )
    sizes = {kind: len(model.tasks), "features": len(model.feature_names), "states": mdp.n_states}
    sizes |= {"decisions": len(model.training.episodes.step)} if model.training else {}
    lines = [
        f"Model: {in_words(sizes)}",
        f"method {model.settings.method}, discount {mdp.discount:.4g}, "
        + ("converged" if model.converged else "DID NOT CONVERGE"),
    ]
    if model.switching or not shows_population(model):
        return [*lines, "Weights:"], model.weights.reset_index(allow_duplicates=True)
    table = clearest_terms(model.population_table(centred=True), _MOST_ROWS)
    shown = table["feature"].nunique()
    lines += [f"These are the clearest {shown} features."] * (shown < len(model.feature_names))
    return [*lines, population_title(model)], table


def shows_population(model: Estimates, std_errors: bool | None = None) -> bool:
    """Under modes it is that of the switching, whose errors are always cheap."""
    return (
        model.switching.has_population if model.switching else model.has_population and model.wants_errors(std_errors)
    )


def population_title(model: Estimates) -> str:
    """What `population_table` shows, when it is centred."""
    title = f"The population{"'s log odds of switching" * bool(model.switching)}, with 95 % intervals"
    model = model.switching or model
    if covariates := model.problem.covariates:
        at = (f"{one.name} {one.levels[0] if one.levels else _NUMBER(one.centre)}" for one in covariates.columns)
        title += f". The mean is at {', '.join(at)}"
    if model.uncertainty.population.centred.any():
        title += ". Weights that are identified only against each other are shown less their mean"
    return f"{title}{'. It leaves out the outliers' * bool(model.outliers)}:"


def clearest_terms(table: pd.DataFrame, most: int) -> pd.DataFrame:
    """The rows of the features whose terms stand out most from their errors, up to about `most`, in their order."""
    slopes = table[~table["term"].isin(["mean", "sd"])]
    judged = slopes if len(slopes) else table[table["term"] == "mean"]
    clearness = (judged["estimate"].abs() / judged["std_error"]).groupby(judged["feature"], sort=False).max()
    if len(table) > most and clearness.any():
        most = min(most, int((clearness > 0).sum()) * len(table) // len(clearness))
    return table[table["feature"].isin(clearness.nlargest(max(most * len(clearness) // len(table), 1)).index)]
