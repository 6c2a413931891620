"""A sweep's results: a table over seeds, and the paper's figure of score against number of demonstrations."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.special import stdtrit

_MARKERS = "osD^vP"


def summarize(results: pd.DataFrame, score: str, by: Sequence[str], lower_is_better: bool = False) -> pd.DataFrame:
    """For each group: the mean `score`, the half-width of its 95 % interval over seeds, the worst run and the count."""
    runs = results.groupby(list(by), sort=False)[score]
    # Runs of one seed share their source demonstrations, so the seed is the independent unit.
    seeds = results.groupby([*by, "seed"], sort=False)[score].mean().groupby(list(by), sort=False)
    interval = stdtrit(seeds.count() - 1, 0.975) * seeds.sem()
    worst = runs.max() if lower_is_better else runs.min()
    return pd.DataFrame({"mean": runs.mean(), "±95%": interval, "worst": worst, "runs": runs.count()})


def plot_curves(results: pd.DataFrame, score: str, panels: Sequence[str], reference: str | None = None) -> Figure:
    """Plot `score` against ``demos``, a line per ``method`` and a column of plots for each value of `panels`.

    The top row shows the best seed, as the paper does, and the bottom row the mean with the range over seeds. The
    column `reference` is drawn as a dashed level.
    """
    groups = results.groupby(list(panels), sort=False)
    figure = Figure(figsize=(max(3.6 * len(groups), 6), 6.4), layout="constrained")
    axes = figure.subplots(2, len(groups), sharex=True, sharey="row", squeeze=False)
    for (best, mean), (names, panel) in zip(axes.T, groups, strict=True):
        for index, (method, runs) in enumerate(panel.groupby("method", sort=False)):
            values = runs.groupby("demos")[score]
            style = {
                "color": f"C{index}",
                "marker": _MARKERS[index % len(_MARKERS)],
                "markersize": 4,
                "zorder": 9 - index,
            }
            best.plot(values.max(), label=method, **style)
            mean.plot(values.mean(), **style)
            mean.fill_between(values.min().index, values.min(), values.max(), color=f"C{index}", alpha=0.12, lw=0)
        sizes = np.unique(panel["demos"])
        for plot in (best, mean):
            if reference:
                plot.axhline(panel[reference].mean(), color="black", linestyle="--", linewidth=1, label=reference)
            plot.set_xscale("log")
            plot.set_xticks(sizes, [str(size) for size in sizes])
            plot.tick_params(which="minor", bottom=False)
            plot.grid(alpha=0.25)
        best.set_title(", ".join(map(str, names)))
        mean.set_xlabel("demonstrations")
    label = score.replace("_", " ")
    axes[0, 0].set_ylabel(f"{label}, best seed")
    axes[1, 0].set_ylabel(f"{label}, mean and range")
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=6, frameon=False)
    return figure
