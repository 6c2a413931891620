"""A check of fit: how often each action is taken as episodes go on, in the data and in the model's simulations."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from mtirl_algos.model.model import Model
from mtirl_algos.model.simulation import simulated_table

# About this many decisions are simulated, from the first steps of the episodes.
_DECISIONS, _MOST_STEPS, _MOST_COPIES = 50_000, 500, 50
_MOST_POLICY_ENTRIES, _BINS, _MOST_ACTIONS = 50_000_000, 12, 10


class ChoiceRates(NamedTuple):
    """Shares of the decisions, for the commonest actions.

    Args:
        overall: a row for each action, with ``observed`` and ``simulated``.
        observed: a row for each range of steps since an episode's start, by its middle, and a column for each action.
        simulated: the same.
        decisions: those that were simulated.
    """

    overall: pd.DataFrame
    observed: pd.DataFrame
    simulated: pd.DataFrame
    decisions: pd.DataFrame


def choice_rates(model: Model) -> ChoiceRates | None:
    """None if a whole policy would take too much memory, or the tasks differ in their actions."""
    data, starts, domains = model.training, model.starts, model.problem.domains.values
    assert data is not None and starts is not None
    if any(list(one.actions) != list(domains[0].actions) for one in domains) or any(
        one.mdp.available.size * (one.mdp.horizon or 1) > _MOST_POLICY_ENTRIES for one in model.problem.features.values
    ):
        return None
    episodes, rng = data.episodes, np.random.default_rng(0)
    total = np.minimum(episodes.lengths, _MOST_STEPS).sum()
    kept = np.sort(rng.permutation(len(episodes))[: -(-len(episodes) * _DECISIONS // total)])
    rows = kept[np.argsort(starts.task[kept], kind="stable")].repeat(np.clip(_DECISIONS // total, 1, _MOST_COPIES))
    own = starts.take(rows)._replace(length=np.minimum(starts.length[rows], _MOST_STEPS))
    made = simulated_table(model, model.fit.draw_weights(rng) if model.has_population else model.fit.weights, own, rng)
    age = episodes.step - starts.step[episodes.episode]
    shown = np.isin(episodes.episode, kept) & (age < _MOST_STEPS)
    width, names = -(-(age[shown].max() + 1) // _BINS), pd.Index(list(domains[0].actions))
    sides = {
        "observed": (age[shown], episodes.action[shown]),
        "simulated": (made.groupby(["task", "episode"]).cumcount().to_numpy(), made["action"].cat.codes.to_numpy()),
    }
    counts = {
        side: pd.crosstab(ages // width * width + (width - 1) / 2, actions)
        .reindex(columns=range(len(names)), fill_value=0)
        .set_axis(names, axis=1)
        for side, (ages, actions) in sides.items()
    }
    overall = pd.DataFrame({side: table.sum() / table.sum().sum() for side, table in counts.items()})
    overall = overall.nlargest(_MOST_ACTIONS, "observed")
    observed, simulated = (table.div(table.sum(axis=1), axis=0)[overall.index] for table in counts.values())
    return ChoiceRates(overall, observed, simulated[simulated.index <= observed.index.max()], made)
