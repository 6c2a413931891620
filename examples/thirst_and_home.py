"""Modes: an animal in a maze is either thirsty or going home. Can its choices alone tell which, and when?"""

import numpy as np
import pandas as pd

import mtirl_algos
from mtirl_algos.tabular import soft_policy
from mtirl_envs import TabularMDP

# A binary tree of 31 junctions. Home is its root, and the water is at one leaf. The actions are left, right and back.
HOME, WATER, node = 0, 25, np.arange(31)
after = np.column_stack([2 * node + 1, 2 * node + 2, (node - 1).clip(0) // 2])
after = np.where(after < 31, after, node[:, None])
maze, depth = TabularMDP(np.eye(31)[after], discount=0.9), np.log2(node + 1).astype(int)
coordinates = pd.DataFrame({"state": node, "x": (node + 1.5) / 2**depth - 1, "y": -depth / 6})

# Your own table of decisions goes here. This animal turns for home once it has drunk, and gets thirsty again at home.
rng, rows = np.random.default_rng(0), []
policies = {aim: soft_policy(maze, 1.2 * (node == aim)) for aim in (WATER, HOME)}
for episode in range(30):
    state, aim = rng.integers(31), WATER
    for step in range(150):
        if rng.random() < (0.3 if state == aim else 0.01):
            aim = HOME + WATER - aim
        action = rng.choice(3, p=policies[aim][state])
        rows.append(("mouse", episode, step, state, action, aim))
        state = after[state, action]
decisions = pd.DataFrame(rows, columns=["task", "episode", "step", "state", "action", "true_aim"])

model = mtirl_algos.fit(decisions.drop(columns="true_aim"), maze, modes="auto", coordinates=coordinates)
favourites = {mode: int(model.reward(mode).argmax()) for mode in model.tasks}
print(f"{len(favourites)} modes, whose best junctions are {favourites}")

table = model.modes_table()
guesses = table["mode"][table.groupby(["episode", "step"], sort=False)["probability"].idxmax()].map(favourites)
print(f"It names the right mode for {(guesses.to_numpy() == decisions['true_aim']).mean():.0%} of the decisions.")
mtirl_algos.write_results(model, "results/thirst")
print("The timeline, and where switches happen, are in results/thirst/report.html.")
