"""Two baselines for `mtirl reproduce car --demos 1`, on its demonstrations: cloning, and SharedAIRL with no adaptation.

python benchmarks/car_baselines.py [SEEDS]
"""

import sys

import pandas as pd

from mtirl_algos import AIRLSettings, FastAIRL
from mtirl_algos.experiments.adversarial import FULL_STEPS, learn_targets
from mtirl_algos.experiments.car import car_problem
from mtirl_algos.experiments.scoring import policy_return, stream
from mtirl_algos.reporting.curves import summarize

TASKS = {"fixed": ["left", "right"], "variable": ["red", "blue"]}


def run(case, seed):
    problems = {task: car_problem(case, task) for task in TASKS[case]}
    for task, problem in problems.items():
        episodes = problem.demonstrate(1, stream(seed, "target", task, 1))
        # At a learning rate of 0, a round leaves the cloned policy as it is.
        settings, rng = AIRLSettings(learning_rate=0), stream(seed, "learning", task, 1)
        cloned = FastAIRL(demonstrations=episodes, venv=problem.make_env, settings=settings, rng=rng)
        cloned.train(cloned.round_timesteps)
        yield case, "cloning", seed, policy_return(problem.make_env, cloned, seed)
    if case == "variable":
        for row, trainer in learn_targets("shared", problems, problems, [1], seed, FULL_STEPS, 0):
            yield case, "shared, no adaptation", seed, policy_return(problems[row["target"]].make_env, trainer, seed)


if __name__ == "__main__":
    rows = [row for case in TASKS for seed in range(int(*sys.argv[1:] or [10])) for row in run(case, seed)]
    results = pd.DataFrame(rows, columns=["case", "method", "seed", "return"])
    over_90 = (results["return"] >= 90).groupby([results["case"], results["method"]]).sum()
    print(summarize(results, "return", ["case", "method"]).assign(over_90=over_90).round(1))
