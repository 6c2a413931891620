"""imitation's MCEIRL and ours on the same networks and demonstrations: how well does each end up fitting them?

python benchmarks/migration.py [FIRST_SEED [SEEDS]]
"""

import sys
from itertools import product

import numpy as np
import pandas as pd
import torch
from imitation.algorithms.mce_irl import MCEIRL, mce_occupancy_measures
from imitation.data.rollout import flatten_trajectories
from imitation.data.types import Trajectory, Transitions
from imitation.rewards.reward_nets import BasicRewardNet
from imitation.util.networks import RunningNorm
from seals.diagnostics.cliff_world import CliffWorldEnv
from seals.diagnostics.random_trans import RandomTransitionEnv

from mtirl_algos import RegularizedMCEIRL, quiet_logger
from mtirl_algos.tabular import sample_episodes, soft_policy
from mtirl_envs import as_mdp

ENVS = {
    "cliff, 8 steps": CliffWorldEnv(height=4, horizon=8, width=7, use_xy_obs=True),
    "cliff, 40 steps": CliffWorldEnv(height=4, horizon=40, width=7, use_xy_obs=True),
    "random": RandomTransitionEnv(
        n_states=16, n_actions=3, branch_factor=2, horizon=20, random_obs=True, obs_dim=5, generator_seed=7
    ),
}
NETS = {
    "linear": {"hid_sizes": []},
    "256": {"hid_sizes": [256]},
    "32 × 32": {},
    "normalised": {"normalize_input_layer": RunningNorm},
}


def run(world, net, kind, seed):
    """The misfit is in occupancy, summed over states, or for trajectories in nats an episode."""
    env, rng, row = ENVS[world], np.random.default_rng(seed), {}
    mdp, (visits, occupancy) = as_mdp(env), mce_occupancy_measures(env)
    drawn = sample_episodes(mdp, soft_policy(mdp, env.reward_matrix), 100, rng)
    pairs = zip(np.c_[drawn.state.reshape(100, -1), drawn.final], drawn.action.reshape(100, -1), strict=True)
    demos = [Trajectory(*pair, None, True) for pair in pairs]
    # In their order, transitions are read as trajectories.
    order = rng.permutation(len(drawn.step))
    shuffled = Transitions(**{name: column[order] for name, column in vars(flatten_trajectories(demos)).items()})
    demos = {"occupancy": occupancy, "transitions": shuffled, "trajectories": demos}[kind]
    for name, trainer_class in (("imitation", MCEIRL), ("mtirl", RegularizedMCEIRL)):
        torch.manual_seed(seed)
        reward_net = BasicRewardNet(env.observation_space, env.action_space, use_action=False, **NETS[net])
        trainer = trainer_class(demos, env, reward_net, rng, custom_logger=quiet_logger())
        misfit, policy = np.abs(trainer.train() - trainer.demo_state_om).sum(), np.array(trainer.policy.pi)
        if kind == "trajectories":
            misfit = -np.log(policy[drawn.step, drawn.state, drawn.action] + 1e-300).sum() / 100
        value = (mce_occupancy_measures(env, pi=policy)[0] - visits)[:-1].sum(axis=0) @ env.reward_matrix
        row |= {f"{name}: misfit": misfit, f"{name}: return less the expert's": value}
    return row | {"mtirl fits worse": row["mtirl: misfit"] > 1.05 * row["imitation: misfit"] + 0.02}


def main(first_seed=0, seeds=3):
    cases = product(ENVS, NETS, ("occupancy", "transitions", "trajectories"), range(first_seed, first_seed + seeds))
    names = ["world", "net", "demonstrations", "seed"]
    results = pd.DataFrame([dict(zip(names, case, strict=True)) | run(*case) for case in cases]).set_index(names)
    print(results.groupby(names[:3], sort=False).mean().round(3).to_string())
    print(results.groupby("demonstrations").agg(["median", "min", "max"]).T.to_string())
    print(f"{results['mtirl fits worse'].sum()} of {len(results)} fit worse")
    print(results[results["mtirl fits worse"]].round(3).to_string())


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
