"""One gradient, and a whole fit, side by side with imitation's MCEIRL at horizon 100."""

import time
from functools import partial

import numpy as np
import torch
from imitation.algorithms.mce_irl import MCEIRL
from imitation.data.types import Trajectory
from imitation.rewards.reward_nets import BasicRewardNet
from timing import best_time, gridworld

import mtirl_algos
from mtirl_algos import RegularizedMCEIRL, as_seals, quiet_logger
from mtirl_algos.data.demonstrations import read_demonstrations
from mtirl_algos.data.domain import Domain
from mtirl_algos.tabular import Features, Objective, gather_evidence


def problem(side, n_episodes, seed):
    grid = gridworld(side)
    demos = [Trajectory(e.obs, e.acts, None, True) for e in mtirl_algos.demonstrate(grid, n_episodes, seed)]
    episodes = read_demonstrations(demos, Domain.numbered(grid.mdp)).episodes
    return as_seals(grid), demos, Objective([gather_evidence(Features(grid.mdp), episodes)])


def trainer(kind, env, demos, seed, hidden=(), **options):
    torch.manual_seed(seed)
    net = BasicRewardNet(env.observation_space, env.action_space, use_action=False, hid_sizes=hidden)
    return kind(demos, env, net, np.random.default_rng(seed), custom_logger=quiet_logger(), **options)


def iteration_time(kind, env, demos, n_iterations):
    """What one more iteration adds to `train`. Both trainers step Adam, and neither may stop early."""
    options = {"optimizer_kwargs": {"lr": 1e-2}, "linf_eps": 0, "grad_l2_eps": 0, "log_interval": None}
    fitted = trainer(kind, env, demos, 0, **options)
    few, many = (best_time(partial(fitted.train, count)) for count in (1, 1 + n_iterations))
    return (many - few) / n_iterations


def main():
    for side in (9, 32):
        env, demos, objective = problem(side, 100, 0)
        theirs, ours = iteration_time(MCEIRL, env, demos, 4), iteration_time(RegularizedMCEIRL, env, demos, 100)
        # An objective remembers its last answer, so each call gets other weights.
        bare = best_time(partial(lambda f, rng: f(rng.normal(size=f.shape)), objective, np.random.default_rng(0)))
        print(
            f"one gradient, {side**2:5,} states: {theirs * 1e3:8.2f} ms against {ours * 1e3:.3f} through the trainer "
            f"({theirs / ours:.0f}×) and {bare * 1e3:.3f} bare ({theirs / bare:.0f}×)"
        )

    trainer(RegularizedMCEIRL, *problem(9, 1, 99)[:2], 0).train()
    for seed, (n_episodes, hidden) in enumerate([(1, ()), (10, ()), (100, ()), (1000, ()), (100, (32, 32))]):
        env, demos, objective = problem(9, n_episodes, seed)
        seconds, scores = [], []
        for kind in (MCEIRL, RegularizedMCEIRL):
            fitted = trainer(kind, env, demos, seed, hidden)
            start = time.perf_counter()
            fitted.train()
            seconds.append(time.perf_counter() - start)
            reward = fitted.reward_net(torch.as_tensor(env.observation_matrix), None, None, None).detach().double()
            scores.append(objective(reward.numpy()[None])[0][0])
        print(
            f"train(), {n_episodes:4} episodes, {'MLP' if hidden else 'linear':6}: {seconds[0]:5.2f} s against "
            f"{seconds[1]:.3f}: {seconds[0] / seconds[1]:4.0f}×; log-likelihood {scores[0]:,.1f} vs {scores[1]:,.1f}"
        )


if __name__ == "__main__":
    main()
