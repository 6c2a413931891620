"""What the terminal and the report both say about a fit, as plain sentences."""

from collections.abc import Mapping
from typing import Any

from mtirl_algos.model.fitting import CLEAR_DISCOUNT_LEAD
from mtirl_envs.errors import listing
from mtirl_envs.mdp import DEFAULT_DISCOUNT


def counted(summary: Mapping[str, Any]) -> str:
    return ", ".join(f"{number:,} {name.replace('_', ' ')}" for name, number in summary["counts"].items())


def remarks(summary: Mapping[str, Any]) -> list[str]:
    """On the discount, the dynamics and the outliers."""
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
    lines.append(f"{line}.")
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
