"""The mice and the buses, from a folder that holds maze_mice and bus_engines in mtirl's formats.

python benchmarks/real_data.py FOLDER
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from timing import MTIRL, run_process

import mtirl_algos

mice, buses = Path(sys.argv[1], "maze_mice"), Path(sys.argv[1], "bus_engines")

with tempfile.TemporaryDirectory() as out:
    files = [mice / "train.csv", "--transitions", mice / "transitions.csv", "--test", mice / "test.csv", "--out", out]
    for features in ("state", "state-action"):
        seconds = min(run_process(*MTIRL, "fit", *files, "--features", features)[0] for _ in range(3))
        scores = json.loads(Path(out, "summary.json").read_text())["test"]
        print(f"mice, {features}, {seconds:.1f} s:", {name: round(value, 4) for name, value in scores.items()})

train, test, scores = pd.read_csv(mice / "train.csv"), pd.read_csv(mice / "test.csv"), []
for mouse, own in train.groupby("task"):
    others = mtirl_algos.fit(train[train["task"] != mouse], mice / "transitions.csv", "state-action")
    adapted = others.adapt(own[own["episode"] == own["episode"].min()])
    scores.append(mtirl_algos.held_out(adapted, test[test["task"] == mouse]).by_task)
table = pd.concat(scores)
print("one window of a new mouse:", table.apply(np.average, weights=table["decisions"])[1:].round(4).to_dict())

demos, dynamics = pd.read_csv(buses / "demos.csv"), (buses / "transitions.csv", buses / "features.csv")
joint = mtirl_algos.fit(demos.query("task <= 'group4'"), *dynamics, discount=0.9999, method="joint", strength=0)
scores = joint.score(demos.query("task <= 'group4'"))
print(joint.weights_table()[:2].round(4), f"\nlog-likelihood {scores['log_likelihood'] @ scores['decisions']:.3f}")
print(mtirl_algos.fit(demos, *dynamics, discount=0.9999).weights_table().round(2))
