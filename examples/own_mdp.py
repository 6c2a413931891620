"""Build an MDP in code, simulate mechanics who differ in thrift, and recover what each of them pays attention to."""

import numpy as np

import mtirl_algos
from mtirl_algos.tabular import sample_episodes, soft_policy
from mtirl_envs import TabularMDP

N_STATES, RUN, REPAIR = 12, 0, 1
wear = np.arange(N_STATES)

# A machine wears as it runs. It cannot be repaired when new, nor run when worn out: those rows stay empty.
transitions = np.zeros((N_STATES, 2, N_STATES))
transitions[wear[:-1], RUN, wear[:-1]] = 0.4
transitions[wear[:-1], RUN, wear[1:]] = 0.6
transitions[1:, REPAIR, 0] = 1
mdp = TabularMDP(transitions, discount=0.9)

features = np.zeros((N_STATES, 2, 2))
features[:, RUN, 0] = -wear / 10
features[:, REPAIR, 1] = -1

rng = np.random.default_rng(0)
truth = {f"mechanic_{number}": np.array([2.0, cost]) for number, cost in enumerate([2.0, 3.0, 4.0, 5.0])}
demonstrations = {}
for name, weights in truth.items():
    episodes = sample_episodes(mdp, soft_policy(mdp, features @ weights), 10, rng, length=100)
    demonstrations[name] = list(zip(episodes.state.reshape(10, -1), episodes.action.reshape(10, -1), strict=True))

model = mtirl_algos.fit(demonstrations, mdp, features)
print(model.weights_table().assign(truth=np.concatenate(list(truth.values()))).round(2))
