"""What a new PPO learns from each method's reward, from a random policy (0) to the demonstrator (1).

It needs the newest Gymnasium with its box2d and mujoco extras. See --help.
"""

import io
import json
import time
from contextlib import redirect_stderr

import click
import numpy as np
import pandas as pd
import torch as th
from airl_speed import stock
from demonstrators import PROBLEMS
from joblib import Parallel, delayed

from mtirl_algos import AIRLSettings, FastAIRL, retrain
from mtirl_algos.cli.options import ListCommand
from mtirl_algos.experiments.scoring import Problem, stream
from mtirl_algos.experiments.true_reward import true_reward_policy
from mtirl_algos.reporting.curves import summarize

ENDS = {}
BUDGETS = (16_384, 32_768, 65_536, 131_072, 262_144, 500_000)


def mean_return(name, act):
    problem = Problem(PROBLEMS[name].make_env, act)
    n_episodes = 10 if name in ("HalfCheetah", "Hopper") else 50
    return np.mean([episode.rews.sum() for episode in problem.demonstrate(n_episodes, stream(0, "scoring"))])


def ends(name):
    space = PROBLEMS[name].make_env().action_space
    space.seed(0)
    return [
        mean_return(name, act) for act in (lambda obs: np.array([space.sample() for _ in obs]), PROBLEMS[name].expert)
    ]


def score(name, policy):
    low, high = ENDS[name] = ENDS.get(name) or ends(name)
    return (mean_return(name, lambda obs: policy.predict(obs, deterministic=True)[0]) - low) / (high - low)


def learn(name, method, seed, steps, settings):
    """Return a trained trainer, and the CPU seconds that it took."""
    episodes, start = PROBLEMS[name].demonstrate(10, stream(seed, "demos")), time.process_time()
    if method == "cloning":
        settings, steps = settings | {"learning_rate": 0, "anchoring": 0}, 4096
    options = {"settings": AIRLSettings(**settings), "rng": stream(seed, "learning")}
    trainer = FastAIRL(demonstrations=episodes, venv=PROBLEMS[name].make_env, **options)
    trainer = stock(trainer, seed) if method == "imitation" else trainer
    with redirect_stderr(io.StringIO()):
        trainer.train(steps)
    return trainer, time.process_time() - start


def run(name, method, seed, steps, new_steps, settings):
    th.set_num_threads(1)
    make_env, row = PROBLEMS[name].make_env, {"env": name, "method": method, "seed": seed, "steps": steps}
    if method == "true":
        return row | {"new policy": score(name, true_reward_policy(make_env, new_steps, seed))}
    trainer, row["seconds"] = learn(name, method, seed, steps, settings)
    row["own policy"] = score(name, trainer.policy)
    if method != "cloning":
        row["new policy"] = score(name, retrain(trainer.reward_test, make_env, new_steps, seed, progress=False))
    if method == "FastAIRL":
        check = trainer.check_reward()
        row |= {"trusted": check.trusted, "leads": check.table["lead"].round(2).tolist()}
    return row


def first_to_reach(name, method, seed, steps, *rest):
    """The run with the least of `BUDGETS` whose reward trains a new policy to 0.9, or else the last."""
    for budget in [budget for budget in BUDGETS if budget <= steps]:
        if (row := run(name, method, seed, budget, *rest))["new policy"] >= 0.9:
            break
    return row


@click.command(cls=ListCommand, help=__doc__)
@click.option("--envs", multiple=True, type=click.Choice(list(PROBLEMS)), default=list(PROBLEMS))
@click.option("--methods", multiple=True, default=["FastAIRL", "true", "cloning", "imitation"])
@click.option("--seeds", multiple=True, type=int, default=range(5))
@click.option("--steps", default=500_000, help="For learning the reward.")
@click.option("--new-steps", default=500_000, help="For the new policy.")
@click.option("--settings", default="{}", help="AIRLSettings, as JSON.")
@click.option("--race", is_flag=True, help="Double the steps until the new policy reaches 0.9.")
@click.option("--jobs", default=2)
def main(envs, methods, seeds, steps, new_steps, settings, race, jobs):
    job, rest = delayed(first_to_reach if race else run), (steps, new_steps, json.loads(settings))
    plans = [job(name, method, seed, *rest) for name in envs for method in methods for seed in seeds]
    rows = []
    for row in Parallel(jobs, return_as="generator")(plans):
        rows.append(row)
        print(
            {key: round(float(value), 3) if isinstance(value, float) else value for key, value in row.items()},
            flush=True,
        )
    results = pd.DataFrame(rows)
    for column in results.columns.intersection(["new policy", "own policy", "seconds"]):
        print(column, summarize(results.dropna(subset=column), column, ["env", "method"]).round(3), sep="\n")


if __name__ == "__main__":
    main()
