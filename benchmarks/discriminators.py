"""Ways to tame plain AIRL's discriminator, with no explorer and no anchoring. Variable car, 10 demonstrations.

python benchmarks/discriminators.py [FIRST_SEED [SEEDS]]

The bottleneck and the unrolled discriminator are the paper's two suggestions. They live here, and not in the library,
because neither beats the gradient penalty.
"""

import copy
import statistics
import sys
import time

import pandas as pd
import torch as th

from mtirl_algos import AIRLSettings, FastAIRL
from mtirl_algos.experiments.adversarial import FULL_STEPS
from mtirl_algos.experiments.car import car_problem, replanned_return
from mtirl_algos.experiments.scoring import policy_return, stream
from mtirl_algos.trainers.airl.reward_nets import Mlp


class Bottleneck(th.nn.Module):
    """Turns features into a Gaussian code, whose mean is used outside training.

    Each batch adds the gradient of its divergence from a standard normal, times `weight`.
    """

    def __init__(self, width):
        super().__init__()
        self.encode = th.nn.Linear(width, 2 * width)
        self.weight, self.divergences = 0.0, []

    def forward(self, features):
        mean, log_std = self.encode(features).chunk(2, dim=1)
        if not th.is_grad_enabled():
            return mean
        divergence = ((mean**2 + (2 * log_std).exp() - 1) / 2 - log_std).sum(1).mean()
        (self.weight * divergence).backward(retain_graph=True)
        self.divergences.append(divergence.item())
        return mean + log_std.exp() * th.randn_like(mean)


class BottleneckAIRL(FastAIRL):
    """The variational discriminator bottleneck (Peng et al. 2019): dual ascent holds the code to half a nat."""

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.multiplier, self.codes = 0.0, []
        with self._seeded():
            for mlp in [module for module in self.discriminator.modules() if isinstance(module, Mlp)]:
                self.codes.append(Bottleneck(mlp.head.in_features))
                mlp.trunk.append(self.codes[-1])
                self._disc_opt.add_param_group({"params": self.codes[-1].parameters()})

    def _discriminator_loss(self, *arguments):
        for code in self.codes:
            # An update passes through three codes: g's, the ending's and the potential's. The loss is halved.
            code.weight, code.divergences = self.multiplier / 6, []
        loss = super()._discriminator_loss(*arguments)
        excess = statistics.fmean(value for code in self.codes for value in code.divergences) - 0.5
        self.multiplier = max(0.0, self.multiplier + 1e-4 * excess)
        return loss


class UnrolledAIRL(FastAIRL):
    """After Metz et al. (2017): the generator answers a discriminator that is 8 updates ahead, which are then undone.

    A policy gradient cannot flow through those updates, so this is the first-order form.
    """

    def _store_steps(self):
        if recorded := super()._store_steps():
            self.before = copy.deepcopy([dict(self.discriminator.named_parameters()), self._disc_opt.state_dict()])
            for _ in range(8):
                self._disc_opt.zero_grad()
                size = self.demo_batch_size
                expert, generator = self.samples.expert.draw(size, self.rng), self._draw_negatives(size)
                self._discriminator_loss(expert, generator, mixed=False).total.backward()
                self._disc_opt.step()
            self._price_endings()
        return recorded

    def train_gen(self):
        super().train_gen()
        self.discriminator.load_state_dict(self.before[0], strict=False)
        self._disc_opt.load_state_dict(self.before[1])


VARIANTS = {
    "gradient penalty (default)": (FastAIRL, {}),
    "none": (FastAIRL, {"gradient_penalty": 0}),
    "bottleneck": (BottleneckAIRL, {"gradient_penalty": 0}),
    "unrolled": (UnrolledAIRL, {"gradient_penalty": 0}),
}


def run(name, task, seed):
    problem, (kind, settings) = car_problem("variable", task), VARIANTS[name]
    episodes = problem.demonstrate(10, stream(seed, "target", task, 10))
    rng = stream(seed, "learning", task, 10)
    trainer = kind(
        demonstrations=episodes,
        venv=problem.make_env,
        settings=AIRLSettings(explorer_share=0, anchoring=0, **settings),
        rng=rng,
    )
    start = time.process_time()
    trainer.train(FULL_STEPS)
    return {
        "variant": name,
        "seconds": time.process_time() - start,
        "policy": policy_return(problem.make_env, trainer, seed),
        "replanned": replanned_return(problem.make_env, trainer, seed),
    }


def over_90(returns):
    return (returns >= 90).sum()


if __name__ == "__main__":
    first, count = [*map(int, sys.argv[1:]), *(0, 5)[len(sys.argv) - 1 :]]
    seeds = range(first, first + count)
    results = pd.DataFrame([run(name, task, seed) for name in VARIANTS for seed in seeds for task in ("red", "blue")])
    summary = [over_90, "mean", "min"]
    table = results.groupby("variant", sort=False).agg({"policy": summary, "replanned": summary, "seconds": "mean"})
    print(table.round(1).to_string())
