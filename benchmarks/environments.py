"""A step against Gymnasium's own environments, and 1,024 copies against SyncVectorEnv. Resets are included."""

from functools import partial

import gymnasium as gym
from timing import best_time

from mtirl_envs import make_vec

PEERS = {
    "mtirl/ObjectGridworld-v0": "FrozenLake-v1",
    "mtirl/TwoFlagCarFixed-v0": "MountainCarContinuous-v0",
    "mtirl/TwoFlagCarVariable-v0": "MountainCarContinuous-v0",
}
COPIES = 1024


def step_time(env, steps):
    env.reset(seed=0)
    env.action_space.seed(0)
    actions, vector = [env.action_space.sample() for _ in range(steps)], isinstance(env, gym.vector.VectorEnv)

    def run():
        for action in actions:
            _, _, terminated, truncated, _ = env.step(action)
            if not vector and (terminated or truncated):
                env.reset()

    return best_time(run) / steps * 1e6


def main():
    print(f"Gymnasium {gym.__version__}, microseconds a step")
    for name, peer in PEERS.items():
        ours, theirs = (step_time(gym.make(env_id), 5000) for env_id in (name, peer))
        print(f"{name:28} one: {ours:5.2f}, {peer} {theirs:5.2f}: {theirs / ours:.1f}×")
        arrays = step_time(make_vec(name, COPIES), 1010)
        loop = step_time(gym.vector.SyncVectorEnv([partial(gym.make, name)] * COPIES), 101)
        print(f"{'':28} {COPIES:,}: {arrays:5.1f}, SyncVectorEnv {loop:,.0f}: {loop / arrays:.0f}×")


if __name__ == "__main__":
    main()
