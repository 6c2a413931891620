"""Telling an episode that ended from one that was only cut off, without a transitions file.

Taking a cut for an ending is the worse mistake, since an exit can be worth a whole future. So it takes clear evidence.
`ends` marks each episode's last decision.
"""

import numpy as np
import pandas as pd
from scipy.special import bdtrc, logsumexp, softmax, xlog1py, xlogy

from mtirl_algos.tabular.episodes import UNKNOWN, Panel
from mtirl_envs.arrays import BoolArray, FloatArray, IntArray

_LEVEL, _FEWEST_ENDS, _CLEAR_Z = 0.01, 4, 3.5
# In nats of evidence.
_CLEAR_LEAD = 3.0
# An action that was taken less often, and only last, may have been cut off each time.
FEWEST_USES = 3


def terminal_states(episodes: Panel, ends: BoolArray, n_states: int) -> BoolArray:
    """The states that were reached and never left, too often for all those episodes to have been cut off there."""
    seen, acted_in = episodes.next_state != UNKNOWN, np.isin(np.arange(n_states), episodes.state)
    state, terminal = episodes.next_state[seen], np.zeros(n_states, dtype=bool)
    final = ends[seen] & ~acted_in[state] & ~np.isin(state, state[~ends[seen]])
    terminal[state[_are_exits(state, final, ends[seen], _timed_out(episodes)[seen], ends.mean())]] = True
    return terminal


def ending_decisions(episodes: Panel, ends: BoolArray, n_actions: int) -> BoolArray:
    """For each decision, whether it ended its episode in a state that was not recorded.

    It did if its pair is an episode's last more often than chance allows, if many pairs each end a few episodes, or if
    its action never led anywhere else, and is not so rare that this could be chance.
    """
    unseen, pair = episodes.next_state == UNKNOWN, episodes.state * n_actions + episodes.action
    early = ~_timed_out(episodes)
    exits = _are_exits(pair, ends & unseen, ends, ~early, ends.mean())
    task = episodes.task[episodes.episode]
    exits[early] |= _scattered_exits(pair[early], episodes.step[early], task[early], (ends & unseen)[early])
    common = (np.bincount(episodes.action) >= FEWEST_USES)[episodes.action] | unseen.all()
    return exits | (common & ~np.isin(episodes.action, episodes.action[~unseen]))


def cuts_among_endings(episodes: Panel, ending: BoolArray, n_actions: int) -> float:
    """How many of the `ending` decisions are likely to be cuts.

    Their pairs are cut off as often as the others are. And an ending depends only on its pair, so any clear dependence
    on the step is due to cuts too.
    """
    early, pair = ~_timed_out(episodes), episodes.state * n_actions + episodes.action
    exits = np.isin(pair, pair[ending])
    cut = episodes.last & (episodes.next_state == UNKNOWN)
    odds = np.sum(early & ~exits & cut) / (np.sum(early & ~exits & ~cut) + 1)
    key, ended = pd.factorize(pair[early])[0], ending[early]
    chance, age = (np.bincount(key, ended) / np.bincount(key))[key], np.log2(episodes.step[early] + 1).astype(np.int64)
    excess, variance = np.bincount(age, ended - chance), np.bincount(age, chance * (1 - chance))
    by_step = np.abs(excess) @ (np.square(excess) > _CLEAR_Z**2 * variance)
    return float(odds * np.sum(early & exits & ~cut) + by_step)


def _timed_out(episodes: Panel) -> BoolArray:
    """Episodes of the greatest length ran into a time limit, if there are several."""
    longest = episodes.step == episodes.step.max()
    return longest & (np.count_nonzero(longest) > 1)


def _are_exits(keys: IntArray, final: BoolArray, ends: BoolArray, timed_out: BoolArray, hazard: float) -> BoolArray:
    """Which of the `final` decisions are endings, if each has one of `keys` and episodes are cut with this `hazard`."""
    key = np.unique(keys, return_inverse=True)[1]
    uses = np.bincount(key)
    always = (np.bincount(key, final) == uses)[key]
    # Where most episodes stop at something that nothing follows, and is not merely new, they all end there.
    if always.any() and not ends.all():
        always &= always.sum() >= _FEWEST_ENDS and always[ends].mean() > (1 + np.mean(uses[key][~ends] == 1)) / 2
    count = np.bincount(key, final & ~timed_out).astype(np.int64)
    often = (count >= _FEWEST_ENDS) & (bdtrc(np.maximum(count - 1, 0), uses, hazard) * len(uses) < _LEVEL)
    return always | (final & ~timed_out & often[key])


def _scattered_exits(pair: IntArray, step: IntArray, task: IntArray, final: BoolArray) -> BoolArray:
    """Which of the `final` decisions are endings, if the pair predicts them clearly better than the step or the task.

    Cuts follow the clock or the subject, and so can seem to follow the state.
    """
    if final.sum() < _FEWEST_ENDS:
        return np.zeros_like(final)
    evidence, chance = _hazard_model(pair, final)
    rivals = [task, *(step >> shift for shift in range(0, int(step.max()).bit_length(), 2))]
    clear = all(evidence > _hazard_model(keys, final)[0] + _CLEAR_LEAD for keys in rivals)
    return final & (chance > 0.5) & clear


def _hazard_model(keys: IntArray, final: BoolArray) -> tuple[float, FloatArray]:
    """The log evidence that decisions are `final` with probability q + (1 − q) c, and for each, the share due to q.

    The hazard of a cut, c, is the same for all keys, and is zero with prior probability ½. A share π of the keys have a
    hazard q of their own, which is log-uniform, and the others have none. All three lie on grids.
    """
    key = pd.factorize(keys)[0]
    tallies = np.array([np.bincount(key), np.bincount(key, final)])
    (uses, count), case, repeats = np.unique(tallies, axis=1, return_inverse=True, return_counts=True)
    cut, own = np.linspace(0, final.mean(), 21), np.append(0, np.geomspace(final.mean() / 2, 1, 30))
    hazard = (own + np.outer(cut, 1 - own))[..., None]
    # Shape (cuts, own hazards, tallies).
    log_likelihood = xlogy(count, hazard) + xlog1py(uses - count, -hazard)
    share = np.geomspace(0.5 / len(case), 0.9, 12)
    log_prior = np.log(np.column_stack([1 - share, np.outer(share, np.full(30, 1 / 30))]))
    log_joint = np.array([logsumexp(log_likelihood + row[:, None], axis=1) @ repeats for row in log_prior])
    log_joint += np.log(np.where(cut > 0, 1 / 40, 1 / 2) / len(share))
    best_share, best_cut = np.unravel_index(log_joint.argmax(), log_joint.shape)
    posterior = softmax(log_likelihood[best_cut] + log_prior[best_share, :, None], axis=0)
    chance = (own[1:] / hazard[best_cut, 1:, 0]) @ posterior[1:]
    return float(logsumexp(log_joint)), chance[case.ravel()][key]
