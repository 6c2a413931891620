"""From three CSV files to what each animal values, how sure that is, and whether it predicts anything."""

from pathlib import Path

import mtirl_algos

data = Path(__file__).parent / "data"
# If your columns have other names, add columns={"task": "subject", "action": "choice"}.
model = mtirl_algos.fit(data / "demos.csv", data / "transitions.csv", data / "features.csv")
print(model.weights.round(2))

print("animal_1, food against water:", model.contrast("food", "water", task="animal_1"))
print("food, animal_1 against animal_2:", model.contrast("food", task="animal_1", other_task="animal_2"))

scores = mtirl_algos.held_out(model)
print(scores.by_task.round(3))
mtirl_algos.write_results(model, "results/animals", scores)

# One episode of a new animal, read in the light of the other six.
print(model.adapt(data / "new.csv").weights_table().round(2))
