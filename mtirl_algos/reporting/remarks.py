"""What the terminal and the report both say about a fit, as plain sentences."""

from collections.abc import Mapping
from typing import Any

from mtirl_algos.model.discount import CLEAR_DISCOUNT_LEAD
from mtirl_algos.model.summary import in_words
from mtirl_envs.errors import listing
from mtirl_envs.mdp import DEFAULT_DISCOUNT

_VAGUE_DISCOUNT = 0.5


def counted(summary: Mapping[str, Any]) -> str:
    return in_words(summary["counts"])


def remarks(summary: Mapping[str, Any]) -> list[str]:
    """On the discount, the errors, the dynamics and the outliers."""
    settings, lines = summary["settings"], []
    discount = settings["discount"]
    line = f"The discount is {listing(f'{one:g}' for one in (discount if isinstance(discount, list) else [discount]))}"
    line += " (none)" * (discount == 1)
    if (lead := summary.get("discount_lead")) is not None:
        other = f"{DEFAULT_DISCOUNT}" if discount == 1 else "none"
        line += (
            f". The evidence favours it over {other} by {lead:,.1f} nats"
            if lead >= CLEAR_DISCOUNT_LEAD
            else f". The data hardly tell it from {other}, so the intervals allow for both"
        )
    if interval := summary.get("discount_interval"):
        span = f"from {interval['low']:.3g} to {interval['high']:.4g}"
        line = f"The discount is estimated as {discount:.4g}, with a 95 % interval {span}"
        if interval["high"] - interval["low"] > _VAGUE_DISCOUNT:
            line = f"The data cannot tell the discount: any {span} fits. It is {discount:.4g} here"
            line += ", and the weights' intervals allow for the others"
    lines.append(f"{line}.")
    if summary.get("robust_errors") is False and settings["errors"] == "robust":
        lines.append(
            "A single task's errors take its decisions as independent, since there are too few episodes to tell."
        )
    if settings["transitions"] == "estimated":
        lines.append(
            "The dynamics were estimated from the demonstrations. An action counts as available in every state, "
            "unless the data show otherwise."
        )
    if outliers := summary["outliers"]:
        lines.append(
            f"Unusual tasks, which are outliers and were not shrunk toward the others: {listing(outliers, 20)}."
        )
    return lines
