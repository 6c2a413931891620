"""What an ending is worth against going on.

The discriminator's log ratios leave that to how well the learners happened to do. A new learner is sensitive to it: it
stands still if failure costs too much, crashes on purpose if that costs too little, and dawdles if steps are free.
"""

import numpy as np

from mtirl_algos.trainers.airl.buffers import Steps
from mtirl_algos.trainers.airl.reward_nets import AbsorbingRewardNet
from mtirl_algos.trainers.airl.samples import Samples

_DRAWN = 512
_POOR = 0.1  # a quantile
_WRONG = -1.0  # an ending that pays this much less than the demonstrated ones is not one of them
_MARGIN, _STRETCH = 0.5, (2.0, 3.0)


def price_endings(reward: AbsorbingRewardNet, samples: Samples, discount: float, rng: np.random.Generator) -> None:
    """Set the constants of `reward.ending`, once a learner has been seen to terminate.

    - If no demonstration terminates, every ending is a failure, and resting pays what the learners' poor steps do.
    - Otherwise resting where they end is worth nothing. If that is a goal among hazards, the steps that reach it
      cost `_MARGIN`, and most wrong endings cost at least as much as the learners' poor steps.
    """
    ending, expert, replays = reward.ending, samples.expert, samples.replays
    if not (any(len(replay.endings) for replay, _ in replays) or (expert.absorbed and ending.steps)):
        return

    def poor_step() -> float:
        steps = Steps.join([replay.draw(_DRAWN, rng, share).steps for replay, share in replays])
        return float(np.quantile(reward.step_rewards(steps), _POOR))

    baseline = float(reward.resting_rewards(expert.endings[-_DRAWN:]).mean()) if expert.absorbed else poor_step()
    ending.baseline.fill_(baseline)
    stretch, step_cost = float(expert.absorbed > 0), 0.0
    if samples.has_goal(ending) and samples.has_hazards:
        step_cost = np.median(reward.step_rewards(expert.arrivals(_DRAWN // 4, rng))) - baseline + _MARGIN
        resting = reward.resting_rewards(samples.draw_endings(_DRAWN // 4, rng)) - baseline
        if len(wrong := resting[resting < _WRONG]):
            stretch = np.clip((poor_step() - baseline - step_cost) / np.quantile(wrong, 0.75), *_STRETCH)
    ending.steps.fill_(stretch * discount / (1 - discount))
    ending.step_cost.fill_(step_cost)
