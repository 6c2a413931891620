"""Regenerate this folder: simulated rats that choose when to leave a patch of food. No real animal is behind it."""

from pathlib import Path

import numpy as np
import pandas as pd

from mtirl_algos.tabular import sample_episodes, soft_policy
from mtirl_envs import TabularMDP

# The weights of a pellet and of travel. The drug makes travel costlier, and leaves the value of food alone.
MEAN, SPREAD, DRUG = np.array([0.5, -2.0]), np.array([0.1, 0.4]), np.array([0, -1.0])
N_RATS, N_SESSIONS, N_TRIALS = 24, 3, 50
ACTIONS, STAY, LEAVE = np.array(["stay", "leave"]), 0, 1

# A state is the number of pellets that the patch gives. Staying often lowers it, and a new patch gives 4 or 5.
pellets = np.arange(6)
transitions, features = np.zeros((6, 2, 6)), np.zeros((6, 2, 2), int)
transitions[pellets, STAY, pellets] = 0.25
transitions[pellets, STAY, (pellets - 1).clip(0)] += 0.75
transitions[:, LEAVE, 4:] = 0.5
features[:, STAY, 0], features[:, LEAVE, 1] = pellets, 1
mdp = TabularMDP(transitions, start=transitions[0, LEAVE], discount=0.95)

rng, sessions = np.random.default_rng(0), []
rats = pd.DataFrame({"task": [f"rat_{n + 1}" for n in range(N_RATS)], "group": np.resize(["control", "drug"], N_RATS)})
for rat, group in rats.to_numpy():
    weights = rng.normal(MEAN + DRUG * (group == "drug"), SPREAD)
    drawn = sample_episodes(mdp, soft_policy(mdp, features @ weights), N_SESSIONS, rng, N_TRIALS)
    columns = {"episode": drawn.episode + 1, "step": drawn.step + 1, "state": drawn.state}
    sessions.append(pd.DataFrame({"task": rat, **columns, "action": ACTIONS[drawn.action]}))

state, action, after = np.nonzero(transitions)
moves = {"state": state, "action": ACTIONS[action], "next_state": after, "probability": transitions[transitions > 0]}
pairs = pd.MultiIndex.from_product([pellets, ACTIONS], names=["state", "action"])
tables = {
    "decisions": pd.concat(sessions),
    "rats": rats,
    "transitions": pd.DataFrame(moves),
    "features": pd.DataFrame(features.reshape(-1, 2), pairs, ["pellets", "travel"]).reset_index(),
}
for name, table in tables.items():
    table.to_csv(Path(__file__).with_name(f"{name}.csv"), index=False)
