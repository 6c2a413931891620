"""The report's plots, as inline SVG. Every name goes through `escape`, so it stays text."""

from collections.abc import Sequence
from html import escape

import numpy as np

from mtirl_algos.model.model import Interval
from mtirl_envs.arrays import BoolArray, FloatArray

COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999933", "#882255", "#777777")
_LOW, _HIGH = np.array([178, 24, 43]), np.array([33, 102, 172])


def shade(value: float, limit: float) -> str:
    """White at zero, red at −limit and blue at +limit."""
    share = min(abs(value) / limit, 1) if limit else 0
    return "#{:02x}{:02x}{:02x}".format(*(255 + share * ((_HIGH if value > 0 else _LOW) - 255)).astype(int))


def _short(name: str) -> str:
    return escape(name if len(name) <= 26 else name[:25] + "…")


def interval_plot(features: Sequence[str], tasks: Sequence[str], values: FloatArray, errors: FloatArray) -> str:
    """A band for each feature, with a dot and a 95 % interval for each task. A hollow dot has no interval."""
    known = np.isfinite(errors)
    _, _, low, high = Interval.around(values, np.where(known, errors, 0))
    ticks = _ticks(min(np.min(low), 0), max(np.max(high), 0))
    left, width, band = 190, 680, 6 * len(tasks) + 12
    height = band * len(features)

    def x(value: float) -> float:
        return round(left + (value - ticks[0]) / (ticks[-1] - ticks[0]) * width, 1)

    parts = []
    for row, feature in enumerate(features):
        parts.append(f'<rect y="{row * band}" width="900" height="{band}" fill="{"#fff" if row % 2 else "#f4f5f7"}"/>')
        parts.append(
            f'<text x="{left - 14}" y="{row * band + band / 2 + 4}" text-anchor="end">{_short(feature)}</text>'
        )
    for tick in ticks:
        parts.append(f'<path d="M{x(tick)} 0v{height}" stroke="{"#d5d8dd" if tick else "#555"}"/>')
        parts.append(f'<text x="{x(tick)}" y="{height + 16}" text-anchor="middle">{tick:g}</text>')
    for (task, row), value in np.ndenumerate(values):
        y, color, ends = row * band + 9 + 6 * task, COLORS[task], (low[task, row], high[task, row])  # type: ignore[index]
        note = f" ({ends[0]:.3g} to {ends[1]:.3g})" if known[task, row] else ", without an interval"
        parts.append(
            f'<g stroke="{color}"><title>{escape(tasks[task])}, {escape(features[row])}: {value:.3g}{note}</title>'
            f'<path d="M{x(ends[0])} {y}H{x(ends[1])}" stroke-width="1.5"/>'
            f'<circle cx="{x(value)}" cy="{y}" r="2.6" fill="{color if known[task, row] else "#fff"}"/></g>'
        )
    legend = " ".join(
        f'<span><b style="color:{c}">●</b> {escape(task)}</span>' for task, c in zip(tasks, COLORS, strict=False)
    )
    return f'<p class="legend">{legend}</p><svg role="img" viewBox="0 0 900 {height + 24}">{"".join(parts)}</svg>'


def grid_map(values: FloatArray, limit: float, doubtful: BoolArray) -> str:
    """A cell for each entry of `values`, with a dot if it is `doubtful`. NaN is grey."""
    height, width = values.shape
    cells = []
    for (row, column), value in np.ndenumerate(values):
        color, note = ("#6b7078", "no estimate") if np.isnan(value) else (shade(value, limit), f"{value:.3g}")
        title = f"<title>row {row}, column {column}: {note}</title>"
        cells.append(f'<rect x="{column}" y="{row}" width="1" height="1" fill="{color}">{title}</rect>')
    for row, column in np.argwhere(doubtful & ~np.isnan(values)):
        cells.append(f'<circle cx="{column}.5" cy="{row}.5" r=".14" fill="#222" stroke="#fff" stroke-width=".06"/>')
    return f'<svg class="map" role="img" viewBox="0 0 {width} {height}">{"".join(cells)}</svg>'


def _ticks(low: float, high: float) -> FloatArray:
    rough = (high - low) / 8 or 1.0
    step = min(step for step in 10 ** np.floor(np.log10(rough)) * np.array([1, 2, 5, 10]) if step >= rough)
    return np.arange(np.floor(low / step), max(np.ceil(high / step), np.floor(low / step) + 1) + 1) * step + 0.0
