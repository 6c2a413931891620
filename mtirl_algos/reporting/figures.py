"""The report's figures, as inline SVG in which names stay text."""

import io
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import pandas as pd
from markupsafe import Markup
from matplotlib import colors, style
from matplotlib.figure import Figure

from mtirl_algos.model.estimates import Interval
from mtirl_envs.arrays import BoolArray, FloatArray

COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999933", "#882255", "#777777")
_SHADES = colors.LinearSegmentedColormap.from_list("", ["#b2182b", "white", "#2166ac"]).with_extremes(bad="#6b7078")
_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "mtirl", "text.parse_math": False}
_STYLING = threading.RLock()  # matplotlib's settings are global, so one thread would end another's style


@contextmanager
def report_style() -> Iterator[None]:
    """Set the user's own matplotlib settings aside. The browser draws the text, so no glyph is missing."""
    with _STYLING, style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        yield


def shade(value: float, limit: float) -> str:
    """White at zero, red at −limit and blue at +limit."""
    return colors.to_hex(_SHADES(0.5 + value / (2 * limit or 1)))


def interval_plot(features: Sequence[str], values: FloatArray, errors: FloatArray) -> Markup:
    """A band for each feature, with a dot and a 95 % interval for each task's row. A hollow dot has no interval."""
    height, rows = 0.35 + (0.06 * len(values) + 0.14) * len(features), np.arange(len(features))
    figure = Figure(figsize=(9, height))
    axes = figure.add_axes((0.25, 0.3 / height, 0.72, 1 - 0.35 / height), ylim=(len(features) - 0.5, -0.5))
    for task, (value, error, color) in enumerate(zip(values, errors, COLORS, strict=False)):
        y, known = rows + 0.8 * ((task + 0.5) / len(values) - 0.5), np.isfinite(error)
        interval = Interval.around(value[known], error[known])
        axes.hlines(y[known], interval.low, interval.high, color)
        axes.scatter(value, y, 14, np.where(known, color, "white"), edgecolors=color, zorder=3)
    axes.hlines(rows[1:] - 0.5, 0, 1, "#d5d8dd", linewidth=0.8, transform=axes.get_yaxis_transform())
    axes.axvline(0, color="#555", linewidth=0.8)
    axes.set_yticks(rows, [name if len(name) <= 26 else name[:25] + "…" for name in features])
    return _svg(figure)


def rates_plot(observed: pd.DataFrame, simulated: pd.DataFrame) -> Markup:
    """A line for each column of `simulated`, and dots of its colour for that of `observed`."""
    figure = Figure(figsize=(9, 2.8))
    axes = figure.add_axes((0.08, 0.17, 0.9, 0.8), xlabel="steps since the episode began", ylabel="share of decisions")
    for name, color in zip(observed, COLORS, strict=False):
        axes.plot(simulated[name], "-_", color=color)
        axes.plot(observed[name], "o", color=color, markersize=4)
    axes.set_ylim(bottom=0)
    return _svg(figure)


def grid_map(values: FloatArray, limit: float, doubtful: BoolArray) -> Markup:
    """A cell for each entry of `values`, with a dot if it is `doubtful`. NaN is grey."""
    figure = Figure(figsize=(3, 3 * len(values) / values.shape[1]))
    axes = figure.add_axes((0, 0, 1, 1), xticks=[], yticks=[])
    axes.imshow(values, _SHADES, vmin=-(limit or 1), vmax=limit or 1, interpolation="none")
    axes.plot(*np.nonzero((doubtful & ~np.isnan(values)).T), "o", color="#222", mec="w", ms=70 / values.shape[1])
    return _svg(figure)


def _svg(figure: Figure) -> Markup:
    figure.savefig(text := io.StringIO(), format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    return Markup("<svg" + text.getvalue().partition("<svg")[2])
