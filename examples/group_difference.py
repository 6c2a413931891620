"""From a table of subjects to a finding: does a drug make animals mind effort less, and what if effort cost double?"""

from pathlib import Path

import numpy as np
import pandas as pd

import mtirl_algos

data = Path(__file__).parent / "data"
world = data / "transitions.csv", data / "features.csv"

# Your own two tables go here. These 60 animals are simulated, and the drug raises their weight of effort by 0.6.
rng, sample = np.random.default_rng(0), mtirl_algos.fit(data / "demos.csv", *world)
subjects = pd.DataFrame({"task": range(60), "group": ["control", "treated"] * 30, "age": rng.integers(8, 30, 60)})
tables = []
for task, group in enumerate(subjects["group"]):
    weights = sample.weights.mean() + rng.normal(0, 0.3, 5)
    weights["effort"] += 0.6 * (group == "treated")
    tables.append(sample.counterfactual(weights=weights).simulate(4, "animal_1", seed=task).assign(task=task))
decisions = pd.concat(tables, ignore_index=True)

model = mtirl_algos.fit(decisions, *world, covariates=subjects)
print(model)

print("\nDoes a reward for each animal predict held-out episodes better than one for all?")
joint = mtirl_algos.fit(decisions, *world, method="joint")
print(mtirl_algos.compare({"one each": model, "one for all": joint}).round(4))

print("\nIf moving took twice the effort:")
harder = pd.read_csv(data / "features.csv").eval("effort = 2 * effort")
print(model.counterfactual(features=harder).changes_table().round(3).to_string(index=False))
