"""Route choice: what do drivers mind, when every trip has its own destination?"""

from itertools import product

import numpy as np
import pandas as pd

import mtirl_algos

# A town of 6 × 6 junctions. A state is a one-way link that ends at (x, y), and an action is the next link's heading.
headings = {"east": (1, 0), "north": (0, 1), "west": (-1, 0), "south": (0, -1)}
rng, junctions = np.random.default_rng(0), list(product(range(6), repeat=2))
links = pd.DataFrame(
    (f"{x},{y} {heading}", heading, (x, y), (x + dx, y + dy), x + dx, y + dy)
    for (x, y), (heading, (dx, dy)) in product(junctions, headings.items())
    if (x + dx, y + dy) in junctions
).set_axis(["state", "heading", "tail", "head", "x", "y"], axis=1)
links = links.assign(
    minutes=rng.uniform(1, 2, len(links)),
    ring_road=np.where(links["heading"].isin(["east", "west"]), links["y"], links["x"]) % 5 == 0,
)
moves = links[["state", "heading", "head"]].merge(links, left_on="head", right_on="tail", suffixes=["", "_next"])
moves = moves.assign(action=moves["heading_next"], next_state=moves["state_next"], probability=1)
moves["turn"] = moves["heading"] != moves["action"]
transitions = moves[["state", "action", "next_state", "probability"]]
features = moves[["state", "action", "minutes", "ring_road", "turn"]]

# Your own table of trips goes here. These are simulated from a first trip of one move, for 8 drivers of 40 trips each.
first = transitions[:1].assign(task=0, episode=0, step=0, goal=transitions["next_state"][0])
world, tables = mtirl_algos.fit(first, transitions, features), []
for driver in range(8):
    own = world.counterfactual(weights=rng.normal([-1.5, 0.5, -1], 0.15))
    for trip in range(40 * driver, 40 * driver + 40):
        start, goal = rng.choice(links["state"], 2, replace=False)
        tables.append(own.simulate(start=start, goal=goal, length=99, seed=trip).assign(task=driver, episode=trip))
trips = pd.concat(tables, ignore_index=True)
print(trips.head(3), end="\n\n")

model = mtirl_algos.fit(trips, transitions, features, coordinates=links[["state", "x", "y"]])
print(model)

route = model.simulate(1, task=0, start="0,0 east", goal="5,4 north")
print("\nDriver 0 across town:", ", ".join(route["action"]))
mtirl_algos.write_results(model, "results/routes")
print("The maps are in results/routes/report.html.")
