"""A real panel: a reward for each of 1,099 people on 24,319 states, from a folder that holds careers in our formats.

python benchmarks/careers.py FOLDER
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from timing import MTIRL, run_process

import mtirl_algos

data = Path(sys.argv[1], "careers")
dynamics = data / "transitions.csv.gz", data / "features.csv.gz"

with tempfile.TemporaryDirectory() as out:
    files = data / "train.csv", "--transitions", dynamics[0], "--features", dynamics[1], "--test", data / "test.csv"
    for options in (["--covariates", data / "people.csv"], []):
        seconds, memory = run_process(*MTIRL, "fit", *files, *options, "--out", out)
        summary = json.loads(Path(out, "summary.json").read_text())
        scores = {name: round(value, 4) for name, value in summary["test"].items()}
        print(
            f"{'with' if options else 'without'} the covariate: {seconds:.0f} s, {memory:.0f} MB, {scores}", flush=True
        )
    model = mtirl_algos.load_model(out)

train = pd.read_csv(data / "train.csv")
for n_people in (10, 50, 150):
    some, start = train[train["task"].isin(train["task"].unique()[:n_people])], time.perf_counter()
    mtirl_algos.fit(some, *dynamics)
    print(f"{n_people} people: {time.perf_counter() - start:.0f} s", flush=True)

truth = model.population_table()
for seed in (5, 6, 7):
    simulated, start = model.simulate(seed=seed), time.perf_counter()
    found = mtirl_algos.fit(simulated, *dynamics, discount=model.domain.mdp.discount).population_table()
    print(f"fit alone: {time.perf_counter() - start:.0f} s. In school: {np.mean(simulated['action'] == 'school'):.1%}")
    covered = (found["low"] <= truth["estimate"]) & (truth["estimate"] <= found["high"])
    print("Refitting the simulation covers, of 18:", covered.groupby(truth["term"]).sum().to_dict())
    ratios = (found["estimate"] / truth["estimate"])[truth["term"] == "sd"]
    print(f"Spreads against the truth: median {ratios.median():.2f}, {ratios.min():.2f} to {ratios.max():.2f}")
