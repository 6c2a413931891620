"""What the report shows of modes: how they follow each other, when, and where."""

from typing import Any

import numpy as np
import pandas as pd

from mtirl_algos.model.model import Model
from mtirl_algos.model.modes import chain_of
from mtirl_algos.reporting.figures import network_map, timeline
from mtirl_algos.reporting.maps import move_lines

_MOST_EPISODES, _MOST_STEPS, _MOST_STATES = 12, 300, 10


def switches(model: Model) -> dict[str, Any]:
    """The template's fields."""
    data, places = model.training, model.switch_places
    assert data is not None and places is not None
    (episodes, _, sequences), *chain = chain_of(model, data)
    modes, size = sequences.smoothed(*chain)[1], len(model.tasks)
    moves = modes.counts[:, :size]
    made, stayed = (
        np.bincount(sequences.place, part, places.max() + 1) for part in (moves.sum((1, 2)), moves.trace(0, 1, 2))
    )
    # States that share a place were too rare to show.
    own = np.bincount(places)[places] == 1
    table = pd.DataFrame(
        {"decisions": made[places] * own, "switches": (made - stayed)[places] * own}, list(model.domain.states)
    )
    table["rate"] = table["switches"] / np.maximum(table["decisions"], 1)
    shown = np.flatnonzero(episodes.lengths)
    shown = shown[np.unique(np.linspace(0, len(shown) - 1, _MOST_EPISODES).astype(int))]
    names = [f"{data.tasks[episodes.task[episode]]}, {data.episode_names[episode]}" for episode in shown]
    fields = {
        "moves": modes.overall[:size],
        "timeline": timeline(names, [modes.posterior[episodes.episode == episode][:_MOST_STEPS] for episode in shown]),
        "switches": table[table["switches"] > 0.5].nlargest(_MOST_STATES, "switches"),
    }
    if (points := model.problem.coordinates) is not None:
        lines, rates = move_lines(model.domain.mdp, points)[1], table["rate"].to_numpy()
        fields["switch_map"] = network_map(points, lines, np.zeros(len(lines)), rates.max(), at_points=rates)
        fields["switch_limit"] = rates.max()
    return fields
