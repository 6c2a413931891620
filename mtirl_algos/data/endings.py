"""Telling an episode that ended from one that was only cut off, without a transitions file.

Taking a cut for an ending is the worse mistake, since an exit can be worth a whole future. So it takes clear evidence.
`ends` marks each episode's last decision.
"""

import numpy as np
from scipy.special import bdtrc

from mtirl_algos.tabular.episodes import UNKNOWN, Episodes
from mtirl_envs.arrays import BoolArray, IntArray

_LEVEL, _FEWEST_ENDS = 0.01, 4


def terminal_states(episodes: Episodes, ends: BoolArray, n_states: int) -> BoolArray:
    """The states that were reached and never left, too often for all those episodes to have been cut off there."""
    seen, acted_in = episodes.next_state != UNKNOWN, np.isin(np.arange(n_states), episodes.state)
    state, terminal = episodes.next_state[seen], np.zeros(n_states, dtype=bool)
    final = ends[seen] & ~acted_in[state] & ~np.isin(state, state[~ends[seen]])
    terminal[state[_are_exits(state, final, ends[seen], _timed_out(episodes)[seen], ends.mean())]] = True
    return terminal


def ending_decisions(episodes: Episodes, ends: BoolArray, n_actions: int) -> BoolArray:
    """For each decision, whether it ended its episode in a state that was not recorded.

    It did if its pair is an episode's last more often than chance allows, or if its action never led anywhere else.
    """
    unseen, pair = episodes.next_state == UNKNOWN, episodes.state * n_actions + episodes.action
    exits = _are_exits(pair, ends & unseen, ends, _timed_out(episodes), ends.mean())
    return exits | (unseen & ~np.isin(episodes.action, episodes.action[~unseen]))


def _timed_out(episodes: Episodes) -> BoolArray:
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
