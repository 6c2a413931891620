"""Dynamics without a transitions file: where episodes end, which actions are available, and where those lead."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import sparse

from mtirl_algos._runtime.keywords import keyword
from mtirl_algos.data.availability import chance_absent, expected_uses, pair_classes, possible_pairs
from mtirl_algos.data.by_task import ByTask
from mtirl_algos.data.coordinates import positions
from mtirl_algos.data.domain import Domain, Observed, checked_shape
from mtirl_algos.data.endings import FEWEST_USES, cuts_among_endings, ending_decisions, terminal_states
from mtirl_algos.data.feature_table import FeatureSource
from mtirl_algos.data.names import Names
from mtirl_algos.data.outcomes import Outcomes
from mtirl_algos.tabular import Panel
from mtirl_algos.tabular.episodes import UNKNOWN
from mtirl_envs.arrays import BoolArray, FloatArray
from mtirl_envs.errors import InputError
from mtirl_envs.mdp import MAX_ENDLESS_DISCOUNT, TabularMDP

END = "(end)"
# Past these, intervals stopped covering in simulations: the share of moves that are one-offs which nothing predicts,
# the share of expected choices that fall on actions which may or may not be available, and the share of unrecorded
# endings that are really cuts.
_MAX_SURPRISES, _MAX_DOUBT, _MAX_CUTS = 0.1, 0.005, 0.05
# A handful of rows is never refused, since its intervals are wide anyway.
_FEW_SURPRISES, _LITTLE_DOUBT = 20, 4
_MAX_ROUNDS = 5


def estimate_domain(
    episodes: Panel,
    states: Names,
    actions: Names,
    features: FeatureSource,
    horizon: int | None,
    discount: float | None,
    ends: BoolArray | None = None,
) -> Domain:
    """Episodes that end in a state that was not recorded lead to one more, `END`.

    Args:
        ends: for a fold of a cross-validation, the decisions that were last in the whole episodes. A fold is never
            refused, since the whole was not.
    """
    whole, ends = ends is None, episodes.last if ends is None else ends
    features.given.only("Estimated dynamics need the same for all. Give a transitions file.")
    terminal, ending = terminal_states(episodes, ends, len(states)), ending_decisions(episodes, ends, len(actions))
    if ending.any():
        if whole and cuts_among_endings(episodes, ending, len(actions)) > max(_MAX_CUTS * ending.sum(), _LITTLE_DOUBT):
            raise InputError(
                "Some episodes end and others are cut off, and their rows do not show which. Give each a last row "
                f"with its final state and no action, or give a transitions file ({keyword('transitions', ...)})."
            )
        states, terminal = Names([*states, END]), np.append(terminal, True)
    if not whole and discount == 1 and not (horizon or terminal.any()):
        discount = MAX_ENDLESS_DISCOUNT
    pair, target = (
        episodes.state * len(actions) + episodes.action,
        np.where(ending, len(states) - 1, episodes.next_state),
    )
    shape, seen = checked_shape(len(states), len(actions), len(pair), "The demonstrations"), target != UNKNOWN
    moves = sparse.csr_array((np.ones(seen.sum()), (pair[seen], target[seen])), shape=shape)
    taken = np.bincount(pair, minlength=shape[0]).reshape(len(states), -1)

    outcomes = Outcomes(moves, positions(states, episodes.state[seen], target[seen]))
    if whole and outcomes.surprises > max(_MAX_SURPRISES * seen.sum(), _FEW_SURPRISES):
        raise _too_thin(f"{outcomes.surprises:,} of their {seen.sum():,} moves were seen once and follow no pattern")
    # Nothing is known of a rare action that was only taken last, so it is available only there.
    stray = ~np.isin(range(len(actions)), episodes.action[seen & ~ending]) & (taken.sum(axis=0) < FEWEST_USES)
    possible = _possible(taken, moves, terminal, features.listed_pairs(states, actions), outcomes.guessable, stray)
    everywhere = outcomes.transitions(possible)

    def domain_with(available: BoolArray) -> Domain:
        mdp = TabularMDP(sparse.diags_array(available.ravel() * 1.0) @ everywhere, None, horizon, discount)
        observed = Observed(
            moves, taken.sum(axis=0).astype(np.float64), _novelty(taken, mdp.available), sparse.csr_array(taken.shape)
        )
        return Domain(mdp, states, actions, "the estimated dynamics", observed)

    domain, doubt = _without_absent_pairs(domain_with, possible, features, episodes, taken)
    if whole and doubt > max(_MAX_DOUBT * len(pair), _LITTLE_DOUBT):
        raise _too_thin("some actions are not available in every state, and too many were never tried to tell which")
    return domain


def _too_thin(why: str) -> InputError:
    advice = f"Give a transitions file ({keyword('transitions', ...)})."
    return InputError(f"The demonstrations are too few to estimate the dynamics from: {why}. {advice}")


def _possible(
    taken: np.ndarray,
    moves: sparse.csr_array,
    terminal: BoolArray,
    listed: BoolArray | None,
    guessable: BoolArray,
    stray: BoolArray,
) -> BoolArray:
    """The pairs that may be available, as far as can be told without a reward. `listed` have rows of features."""
    allowed = ~terminal[:, None] & (True if listed is None else listed)
    if listed is not None and not listed[taken.any(axis=1)].all():
        # A table that leaves pairs out says which there are.
        return allowed | (taken > 0)
    possible = possible_pairs(taken, moves, terminal) & allowed & ~stray
    # No reward can tell how often a move to who knows where is to be expected, so its action's share stands in.
    blind, expected = possible & ~guessable, np.outer(taken.sum(axis=1), taken.sum(axis=0) / taken.sum())
    if blind.any():
        possible[blind] = chance_absent(expected[blind], taken[blind], np.zeros(blind.sum(), dtype=np.int64)) < 0.5
    possible |= taken > 0
    # A state in which episodes were only cut off is no exit, so it needs an action.
    stranded = ~possible.any(axis=1) & ~terminal
    possible[stranded, taken.sum(axis=0).argmax()] = True
    return possible & (allowed | (taken > 0))


def _without_absent_pairs(
    domain_with: Callable[[BoolArray], Domain],
    possible: BoolArray,
    source: FeatureSource,
    episodes: Panel,
    taken: np.ndarray,
) -> tuple[Domain, float]:
    """Drop the pairs that were never taken although the fitted reward expects them, fit again, and so on.

    Also returns how many decisions are expected on pairs that remain in doubt.
    """
    domain, absent, doubt = domain_with(possible), np.zeros(taken.shape), 0.0
    everywhere, classes = domain.mdp.transitions, pair_classes(domain.mdp)
    tested = domain.mdp.available & taken.any(axis=1, keepdims=True)
    for _ in range(_MAX_ROUNDS if (taken[tested] == 0).any() else 0):
        features = source.on(ByTask("transitions", [domain]), source.given.tasks or Names(1))[0].only()
        if features.kind == "state-action":
            # Its own weight explains any pair that was never taken.
            break
        expected = expected_uses(features, everywhere, episodes)[tested]
        # A move to a state that nobody happened to visit also seems to stay put. About as many of those are to be
        # expected as there are states that were visited once.
        idle = (classes[tested] > 0) & (taken[tested] == 0)
        expected[idle] *= max(1 - 2 * np.sum(taken.sum(axis=1) == 1) / (expected[idle].sum() + 1e-9), 0)
        absent[tested] = chance_absent(expected, taken[tested], classes[tested])
        available, doubt = possible & (absent < 0.5), float(np.minimum(absent, 1 - absent)[tested] @ expected)
        if np.array_equal(available, domain.mdp.available):
            break
        domain = domain_with(available)
    assert domain.observed is not None
    observed = replace(domain.observed, absent=sparse.csr_array(domain.mdp.available * absent))
    return replace(domain, observed=observed), doubt


def _novelty(taken: np.ndarray, available: BoolArray) -> FloatArray:
    """Good and Turing's estimate: actions that are new in a state are as common as those that were seen there once."""
    once, visits, missing = (taken == 1).sum(axis=1), taken.sum(axis=1), (~available).mean(axis=1)
    novelty = (once + (once.sum() + 1) / (visits.sum() + 2)) / (visits + 2)
    return np.where(visits > 0, np.minimum(novelty, missing), missing) * available.any(axis=1)
