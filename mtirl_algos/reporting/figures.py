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
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from mtirl_algos.model.estimates import Interval
from mtirl_envs.arrays import BoolArray, FloatArray

COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999933", "#882255", "#777777")
_SHADES = colors.LinearSegmentedColormap.from_list("", ["#b2182b", "white", "#2166ac"]).with_extremes(bad="#6b7078")
_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "mtirl", "text.parse_math": False}
# A map with more lines is drawn as pixels, to keep the page small.
_MOST_VECTOR_LINES = 600
# How far a move keeps to the right, as a share of the usual length, so that the way back shows beside it.
_ASIDE = 0.06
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
    axes.set_yticks(rows, list(map(_short, features)))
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


def network_map(
    points: FloatArray,
    lines: FloatArray,
    flows: np.ndarray,
    limit: float = 1,
    *,
    on_lines: FloatArray | None = None,
    at_points: FloatArray | None = None,
) -> Markup:
    """`lines` (n, 2, 2), as wide as the roots of their `flows`. They or the `points` may have values to colour them.

    Lines with the same ends, such as all the turns into one street, are drawn as one.
    """
    lines, same = np.unique(lines, axis=0, return_inverse=True)
    if on_lines is not None:
        on_lines = np.bincount(same, on_lines * (flows + 1e-9)) / np.bincount(same, flows + 1e-9)
    flows, along = np.bincount(same, flows), lines[:, 1] - lines[:, 0]
    lengths = np.linalg.norm(along, axis=1, keepdims=True)
    lines += (along[:, ::-1] * [1, -1] / np.where(lengths, lengths, 1) * _ASIDE * np.median(lengths))[:, None]
    span = np.nanmax(points, axis=0) - np.nanmin(points, axis=0) + 1e-9
    shape = span[1] / span[0]
    figure = Figure(figsize=(5, 5 * np.clip(shape, 0.3, 1.5)))
    axes = figure.add_axes((0, 0, 1, 1), xticks=[], yticks=[], facecolor="#e4e6ea")
    # In points: roughly how far apart the states are drawn.
    gap, scale = min(250 / np.sqrt(len(points)), 24), colors.Normalize(-(limit or 1), limit or 1)
    thinnest, many = max(0.05 * gap, 0 if on_lines is None else 0.5), len(lines) > _MOST_VECTOR_LINES
    widths = thinnest + max(0.2 * gap, 1.5) * np.sqrt(flows / (flows.max() or 1))
    shades = np.tile(colors.to_rgba("#4a505a"), (len(lines), 1)) if on_lines is None else _SHADES(scale(on_lines))
    order = np.argsort(flows, kind="stable")
    axes.add_collection(LineCollection(list(lines[order]), lw=widths[order], colors=shades[order], rasterized=many))
    # An action that stays put has no line.
    if (still := (lines[:, 0] == lines[:, 1]).all(axis=1) & (flows > 0)).any():
        axes.scatter(
            lines[still, 0, 0],
            lines[still, 0, 1],
            s=(1.5 * widths[still]) ** 2,
            c=shades[still],
            zorder=3,
            lw=0,
            rasterized=many,
        )
    if at_points is not None:
        axes.scatter(
            points[:, 0], points[:, 1], s=(0.6 * gap) ** 2, c=_SHADES(scale(at_points)), zorder=4, lw=0, rasterized=many
        )
    axes.update_datalim(points[~np.isnan(points[:, 0])])
    axes.autoscale_view()
    if 0.3 <= shape <= 1.5:
        axes.set_aspect("equal", "datalim")
    return _svg(figure)


def timeline(names: Sequence[str], probabilities: Sequence[FloatArray]) -> Markup:
    """A band for each episode, in which each decision mixes the modes' colours by its `probabilities` (steps, K)."""
    palette = colors.to_rgba_array(np.resize(COLORS, probabilities[0].shape[1]))[:, :3]
    image, height = np.ones((len(names), max(map(len, probabilities)), 3)), 0.6 + 0.24 * len(names)
    for band, chances in zip(image, probabilities, strict=True):
        band[: len(chances)] = (chances @ palette).clip(0, 1)
    figure = Figure(figsize=(9, height))
    axes = figure.add_axes((0.2, 0.5 / height, 0.78, 1 - 0.55 / height), xlabel="decisions since the episode began")
    axes.imshow(image, aspect="auto", interpolation="none")
    axes.hlines(np.arange(1, len(names)) - 0.5, 0, 1, "white", linewidth=3, transform=axes.get_yaxis_transform())
    axes.set_yticks(range(len(names)), list(map(_short, names)))
    return _svg(figure)


def _short(name: str) -> str:
    return name if len(name) <= 26 else name[:25] + "…"


def _svg(figure: Figure) -> Markup:
    figure.savefig(
        text := io.StringIO(), format="svg", dpi=180, metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"])
    )
    return Markup("<svg" + text.getvalue().partition("<svg")[2])
