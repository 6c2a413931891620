"""History and modes on the mice, from a folder that holds maze_mice in mtirl's formats.

Each setting is run through `mtirl fit` with the test file. To choose one without that, it is also fitted to four in
five of the training windows, and scored on the rest.

python benchmarks/mice.py FOLDER [HISTORY,MODES ...]
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from timing import MTIRL, run_process

import mtirl_algos

mice = Path(sys.argv[1], "maze_mice")
train = pd.read_csv(mice / "train.csv")
held = train.groupby(["task", "episode"]).ngroup() % 5 == 0

for setting in sys.argv[2:] or ["1,0", "3,0", "5,0", "1,3", "3,3"]:
    options = {
        name: int(text) for name, text in zip(("history", "modes"), setting.split(","), strict=True) if int(text)
    }
    with tempfile.TemporaryDirectory() as out:
        files = [mice / "train.csv", "--transitions", mice / "transitions.csv", "--test", mice / "test.csv"]
        flags = [f"--{name}={number}" for name, number in options.items()]
        seconds, memory = run_process(*MTIRL, "fit", *files, *flags, "--out", out)
        summary = json.loads(Path(out, "summary.json").read_text())
    scores = mtirl_algos.fit(train[~held], mice / "transitions.csv", **options).score(train[held])
    print(
        f"{options}: {seconds:.0f} s, {memory:,.0f} MB, converged {summary['converged']},",
        f"validation {np.average(scores['log_likelihood'], weights=scores['decisions']):.4f}, test",
        {name: round(value, 4) for name, value in summary["test"].items()},
        flush=True,
    )
