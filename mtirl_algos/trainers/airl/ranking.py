"""Whether a learned reward can be trusted, judged without the true one."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from mtirl_algos.trainers.airl.buffers import ReplayBuffer, Steps
from mtirl_algos.trainers.airl.reward_nets import AbsorbingRewardNet

RIVALS = ("random", "early", "newly trained")
_DRAWN = 4096
# A learner may fairly match the demonstrator, or beat an imperfect one by a little.
_TOLERANCE = 0.1


@dataclass(frozen=True)
class RewardCheck:
    """How a learned reward ranks the demonstrations against policies that were trained on it from scratch.

    It prints as a verdict and a table. `trusted` has the verdict, and `caught_up` says whether a new learner is likely
    to reach the demonstrated behaviour.

    Args:
        table: a row for each of the ``random``, ``early`` and ``newly trained`` policies. ``reward`` is its mean
            reward for a step, and ``demonstrations`` is theirs over the same first ``steps`` of an episode. ``lead``
            is how much more they earn. The random policy ``outranks`` them if that is not positive, and another if it
            is below minus a tenth of the widest lead.
    """

    table: pd.DataFrame

    @property
    def trusted(self) -> bool:
        """Whether all three policies were seen, and none outranks the demonstrations."""
        return len(self.table) == len(RIVALS) and not self.table["outranks"].any()

    @property
    def caught_up(self) -> bool:
        """Whether the newly trained policy has closed at least three quarters of the widest lead."""
        leads = self.table["lead"]
        return bool(leads.get(RIVALS[2], np.inf) <= leads.max() / 4)

    def __str__(self) -> str:
        if self.trusted:
            verdict = "The reward passed: no random, early or newly trained policy outranks the demonstrations."
            if not self.caught_up:
                verdict += " None has caught up with them either, so a new learner may fall short."
        elif ahead := list(self.table.index[self.table["outranks"]]):
            rivals = " or the ".join(ahead)
            verdict = f"The reward failed: the demonstrations do not outrank the {rivals} policy. Train for longer."
        else:
            return "The reward is unchecked: no policy has been trained on it from scratch. Train for longer."
        return f"{verdict}\n{self.table.round(2).to_string()}"

    __repr__ = __str__


def check_ranking(net: AbsorbingRewardNet, expert: Steps, rivals: Mapping[str, Steps], horizon: int) -> RewardCheck:
    """Rank the `expert`'s steps against each rival's. An episode that terminates rests until `horizon`."""
    rows, rng = {}, np.random.default_rng(0)
    for name, steps in rivals.items():
        # A rollout shows only so much of an episode, and the demonstrations are cut to match.
        reach = min(int(steps.age.max()), horizon)
        means = [net.mean_reward(ReplayBuffer(one, reach).draw(_DRAWN, rng)) for one in (steps, expert)]
        rows[name] = [reach, *means]
    table = pd.DataFrame.from_dict(rows, "index", float, ["steps", "reward", "demonstrations"])
    lead = table["demonstrations"] - table["reward"]
    outranks = ~(lead > np.where(table.index == RIVALS[0], 0, -_TOLERANCE * lead.abs().max()))
    return RewardCheck(table.astype({"steps": int}).assign(lead=lead, outranks=outranks))
