"""The figures of ``mtirl reproduce meta``."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from mtirl_envs.maze import BARRIER_Y, BARRIERS, HIGH, LOW


def plot_scores(results: pd.DataFrame) -> Figure:
    """A panel for each split and family, with a dot for each run's policy and a bar at their mean."""
    splits, families = (list(results[name].unique()) for name in ("split", "family"))
    figure = Figure(figsize=(1.8 + 3 * max(len(families), 1), 0.5 + 2.8 * max(len(splits), 1)), layout="constrained")
    if len(results := results.dropna(subset="policy_score")):
        names = results["method"] + results["env_steps"].map(", {:,} steps".format)
        names += results["demos"].map(", {} demos".format) if results["demos"].nunique() > 1 else ""
        place, labels = pd.factorize(names)
        axes = figure.subplots(len(splits), len(families), sharex=True, sharey=True, squeeze=False)
        for (split, family), runs in results.assign(place=place).groupby(["split", "family"]):
            plot, means = (
                axes[splits.index(split), families.index(family)],
                runs.groupby("place")["policy_score"].mean(),
            )
            plot.plot(runs["policy_score"], runs["place"], "o", alpha=0.3, markersize=4)
            plot.plot(means, means.index, "|", color="black", markersize=14)
            plot.set_title(f"{family}, {split} the sources' range", fontsize=10)
            plot.grid(axis="x", alpha=0.25)
        axes[0, 0].set_yticks(range(len(labels)), labels)
        axes[0, 0].invert_yaxis()
    figure.supxlabel("the policy's score: random is 0, the demonstrator 1", fontsize=10)
    return figure


def plot_mazes(runs: pd.DataFrame) -> Figure:
    """A column for each run's learned reward, with the path that value iteration takes under each barrier."""
    figure = Figure(figsize=(max(2.6 * len(runs), 7), 5.8), layout="constrained")
    axes = figure.subplots(len(BARRIERS), len(runs), squeeze=False)
    for column, run in zip(axes.T, runs.to_dict("records"), strict=True):
        picture, scores = run["picture"], (run["planned_score"], run["moved_score"])
        for plot, barrier, path, score in zip(column, BARRIERS.values(), picture["paths"], scores, strict=True):
            plot.contourf(picture["reward"], 24, extent=(LOW, HIGH, LOW, HIGH))
            plot.plot(barrier, [BARRIER_Y] * 2, color="black", linewidth=9, solid_capstyle="round")
            plot.plot(*np.transpose(path), ".-", color="white")
            plot.plot(*picture["goal"], "x", color="red", markersize=10, markeredgewidth=2)
            plot.set(xlim=(LOW, HIGH), ylim=(LOW, HIGH), xticks=[], yticks=[], aspect=1, title=f"score {score:.2f}")
    axes[0, 0].set_ylabel("the barrier as in training")
    axes[1, 0].set_ylabel("the barrier moved")
    figure.suptitle(f"{runs['method'].iloc[0]}: the reward for new goals (×), brighter where higher, and its paths")
    return figure
