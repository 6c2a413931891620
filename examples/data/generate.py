"""Regenerate this folder: simulated animals that wander between six places. No real animal is behind these numbers."""

from pathlib import Path

import numpy as np
import pandas as pd

from mtirl_algos import fit
from mtirl_algos.tabular import sample_episodes, soft_policy

PLACES = ["nest", "tunnel", "feeder", "clearing", "pond", "ledge"]
FEATURES = {"food": "feeder", "water": "pond", "shelter": "nest", "exposure": "clearing"}
# The animals differ in hunger and thirst, and agree on the rest.
MEAN, SPREAD = np.array([0.8, 0.6, 0.4, -1.0, -0.5]), np.array([0.5, 0.5, 0.05, 0.05, 0.05])

folder, rng = Path(__file__).parent, np.random.default_rng(0)
moves, values = [], []
for number, place in enumerate(PLACES):
    for action, turn in {"left": -1, "right": 1, "rest": 0}.items():
        # The places form a ring, and one move in ten fails.
        outcomes = [(PLACES[(number + turn) % len(PLACES)], 0.9), (place, 0.1)] if turn else [(place, 1.0)]
        moves += [(place, action, *outcome) for outcome in outcomes]
        values.append((place, action, *(int(place == home) for home in FEATURES.values()), abs(turn)))
pd.DataFrame(moves, columns=["state", "action", "next_state", "probability"]).to_csv(
    folder / "transitions.csv", index=False
)
pd.DataFrame(values, columns=["state", "action", *FEATURES, "effort"]).to_csv(folder / "features.csv", index=False)

# A fit of any one decision reads the two files, and numbers their states and actions.
read = fit([(["nest"], ["rest"])], folder / "transitions.csv", folder / "features.csv")
domain, states, actions = read.domain, np.array(list(read.domain.states)), np.array(list(read.domain.actions))
for file, animals, n_episodes in [("demos.csv", [f"animal_{n}" for n in range(1, 7)], 6), ("new.csv", ["animal_7"], 1)]:
    policies = [soft_policy(domain.mdp, read.features.reward(rng.normal(MEAN, SPREAD))) for _ in animals]
    tables = []
    for animal, policy in zip(animals, policies, strict=True):
        drawn = sample_episodes(domain.mdp, policy, n_episodes, rng, 30)
        columns = {
            "episode": drawn.episode,
            "step": drawn.step,
            "state": states[drawn.state],
            "action": actions[drawn.action],
        }
        tables.append(pd.DataFrame({"task": animal, **columns}))
    pd.concat(tables).to_csv(folder / file, index=False)

# The groups are dealt in turn, and make no difference.
subjects = {"task": [f"animal_{n}" for n in range(1, 8)], "group": np.resize(["control", "treated"], 7)}
pd.DataFrame(subjects).to_csv(folder / "subjects.csv", index=False)
