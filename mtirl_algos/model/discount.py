"""Choosing the discount by the evidence: between the default and none, or over its whole range."""

from dataclasses import replace
from functools import cache

import numpy as np
from scipy import optimize, special

from mtirl_algos._runtime.keywords import keyword
from mtirl_algos._runtime.progress import progress_bar
from mtirl_algos.data.demonstrations import Demonstrations
from mtirl_algos.model.estimates import Z_95, Interval
from mtirl_algos.model.model import Model, fit_model
from mtirl_algos.model.modes import chain_of
from mtirl_algos.model.problem import Problem
from mtirl_algos.model.settings import Settings
from mtirl_algos.tabular.inference.shared_draws import is_panel
from mtirl_envs.arrays import FloatArray
from mtirl_envs.errors import InputError
from mtirl_envs.mdp import DEFAULT_DISCOUNT, MAX_ENDLESS_DISCOUNT

# In nats of evidence. A lead that is not clear leaves the other discount a chance of 5 % or more.
_TIE, CLEAR_DISCOUNT_LEAD = 0.1, 3.0
# The search runs over −log(_POLE − γ), to this precision, so that it is finer near 1.
_POLE, _PRECISION, _FIRST_TRIES = 1.001, 0.01, (0.0, 0.5, 0.8, DEFAULT_DISCOUNT)


def given_discount(discount: float | str | None) -> float | None:
    """The discount to read the inputs with."""
    if isinstance(discount, str) and discount != "auto":
        raise InputError(f"The discount must be a number or 'auto', not {discount!r}.")
    return None if isinstance(discount, str) else discount


@progress_bar("Fitting")
def fit_choosing_discount(problem: Problem, training: Demonstrations, settings: Settings, auto: bool = False) -> Model:
    """If episodes end and nobody gave a discount, fit with the default and with none, and keep the better evidence.

    Unless it leads clearly, its intervals are widened to cover the other's weights. With `auto`, it is estimated.
    """
    if auto:
        return _fit_estimating_discount(problem, training, settings)
    if not problem.discount_is_open(training):
        return fit_model(problem, training, settings)
    # A panel's evidence is simulated, slowly and roughly, so one reward for all decides in its place.
    stand_in = _is_panel(problem, training, settings)
    judged = settings.instead(method="joint") if stand_in else settings
    options = problem.discounted(1), problem
    models = [fit_model(replace(one, covariates=None) if stand_in else one, training, judged) for one in options]
    comparable = models[0].converged == models[1].converged
    lead = _evidence(models[0]) - _evidence(models[1]) if comparable else None
    # Where the data cannot tell, no discount leaves the weights in plain log odds.
    chosen = int(models[1].converged if lead is None else lead < -_TIE)
    best = fit_model(options[chosen], training, settings) if stand_in else models[chosen]
    if lead is not None and abs(lead) < CLEAR_DISCOUNT_LEAD:
        # The root mean square error, if either discount is as likely to be the true one.
        best = replace(best, fit=replace(best.fit, shift=_shift(models[chosen], models[1 - chosen]) / np.sqrt(2)))
    return replace(best, discount_lead=None if lead is None else abs(lead))


def _is_panel(problem: Problem, training: Demonstrations, settings: Settings) -> bool:
    learned = (settings.method, settings.strength, settings.is_mixture) == ("multitask", "auto", False)
    return learned and is_panel(problem.objective(training, settings.objective))


def _fit_estimating_discount(problem: Problem, training: Demonstrations, settings: Settings) -> Model:
    """Maximise the evidence. The interval has every discount that a likelihood-ratio test would not reject."""
    if settings.objective != "likelihood":
        raise InputError("Only a likelihood can tell the discount. Give a number, or the objective likelihood.")
    if _is_panel(problem, training, settings):
        raise InputError(
            "The population of a panel this large is fitted by simulation, which is too rough for its discount. "
            f"Give a number, or estimate it first with {keyword('method', 'joint')}."
        )
    mdps = [domain.mdp for domain in problem.domains.values]
    top = 1.0 if all(mdp.horizon or mdp.may_end for mdp in mdps) else MAX_ENDLESS_DISCOUNT
    evidences: dict[float, float] = {}

    def discount_at(place: float) -> float:
        discount = round(_POLE - float(np.exp(-place)), 9)
        return top if discount > MAX_ENDLESS_DISCOUNT else max(discount, 0.0)

    def fitted(place: float) -> Model:
        return fit_model(problem.discounted(discount_at(place)), training, settings)

    @cache
    def evidence(place: float) -> float:
        return evidences.setdefault(place, _evidence(fitted(place)))

    tries = [-float(np.log(_POLE - discount)) for discount in (*_FIRST_TRIES, top)]
    peak = int(np.argmax([evidence(place) for place in tries]))
    bounds = tries[max(peak - 1, 0)], tries[min(peak + 1, len(tries) - 1)]
    optimize.minimize_scalar(lambda place: -evidence(float(place)), bounds=bounds, options={"xatol": _PRECISION})
    most, usual = max(evidences.values()), tries[-1 if mdps[0].horizon or mdps[0].goals else -2]
    flat = most - min(evidences.values()) < _TIE
    best = fitted(chosen := usual if flat else max(evidences, key=evidences.__getitem__))
    inflation = best.uncertainty.inflation(np.eye(len(best.feature_names))).mean() if best.wants_errors() else 1
    reach = Z_95 * np.sqrt(inflation)

    def excess(place: float) -> float:
        """Nearly linear in the place, so that its root is found in a few steps."""
        return np.sqrt(2 * max(most - evidence(place), 0)) - reach

    def limit(places: list[float]) -> float:
        inside = next(number for number, place in enumerate(places) if excess(place) <= 0)
        return optimize.brentq(excess, places[inside - 1], places[inside], xtol=_PRECISION / 4) if inside else places[0]

    limits = limit(sorted(evidences)), limit(sorted(evidences, reverse=True))
    shifts = [_shift(best, fitted(place)) / Z_95 for place in limits]
    shift = max(shifts, key=np.linalg.norm)
    low, high = map(discount_at, limits)
    interval = Interval(discount_at(chosen), (high - low) / 2 / Z_95, low, high)
    return replace(best, fit=replace(best.fit, shift=shift), discount_interval=interval)


def _evidence(model: Model) -> float:
    if model.shares is None:
        return model.fit.evidence()
    if model.switching and model.training:
        (_, _, sequences), scores, moves = chain_of(model, model.training)
        value, modes = sequences.smoothed(scores, moves)
        return model.fit.evidence() + value - float(np.vdot(modes.memberships, scores))
    memberships = model.members.probabilities if model.members else model.memberships
    return model.fit.evidence() - float(special.rel_entr(memberships, model.shares).sum())


def _shift(model: Model, other: Model) -> FloatArray:
    """From the weights of `model` to those of `other`, whose clusters may be in another order."""
    weights = other.fit.weights
    if model.memberships is not None and other.memberships is not None:
        weights = weights[(model.memberships.T @ other.memberships).argmax(axis=1)]
    return weights - model.fit.weights
