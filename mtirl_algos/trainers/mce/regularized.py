"""imitation's `MCEIRL` with a Gaussian prior, on the tabular engine."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import count
from types import SimpleNamespace
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from imitation.algorithms.mce_irl import MCEIRL
from imitation.rewards.reward_nets import RewardNet
from imitation.util.logger import HierarchicalLogger
from numpy.typing import ArrayLike

from mtirl_algos._runtime.progress import progress_bar
from mtirl_algos._runtime.threads import serial_blas
from mtirl_algos.data.demonstrations import read_demonstrations
from mtirl_algos.data.domain import Domain
from mtirl_algos.data.episodes import AnyEpisodes, UnorderedError, as_episodes
from mtirl_algos.data.tables import is_table
from mtirl_algos.tabular import Features, Objective, SufficientStatistics, gather_evidence, soft_policy
from mtirl_algos.tabular.likelihood import OBJECTIVES
from mtirl_algos.trainers.mce.net_fit import (
    NetFit,
    checked_occupancy,
    occupancy_objective,
    timeless_visits,
    visitations,
)
from mtirl_algos.trainers.mce.net_table import NetTable, get_parameters, set_parameters, trainable
from mtirl_algos.trainers.mce.tables import TablePolicy, discrete_spaces
from mtirl_algos.trainers.quiet import quiet_logger
from mtirl_envs.arrays import FloatArray
from mtirl_envs.convert import as_mdp, first_numbers
from mtirl_envs.errors import InputError, check_choice, check_count, check_number
from mtirl_envs.mdp import TabularMDP


@dataclass(frozen=True, eq=False)
class GaussianPrior:
    """The penalty ½ · strength · ‖θ − mean‖² against the summed log-likelihood.

    Args:
        mean: a `RewardNet` of the trained one's shape, a flat array of its trainable parameters, or a number.
        strength: the prior's precision.

    Raises:
        InputError: if `strength` is negative or not finite.
    """

    mean: RewardNet | ArrayLike = 0.0
    strength: float = 10.0

    def __post_init__(self) -> None:
        check_number("The prior's strength", self.strength, 0)

    def centre(self, size: int) -> FloatArray:
        mean = get_parameters(self.mean) if isinstance(self.mean, torch.nn.Module) else np.asarray(self.mean, float)
        if mean.shape not in ((), (size,)) or not np.isfinite(mean).all():
            found = f"has shape {mean.shape}" if np.isfinite(mean).all() else "is not finite"
            raise InputError(f"The prior's mean {found}. Expected a number for each of the net's {size} parameters.")
        return mean + np.zeros(size)


class RegularizedMCEIRL(MCEIRL):
    """imitation's `MCEIRL` with a Gaussian prior, fitted by L-BFGS on the exact likelihood.

    Args:
        demonstrations: episodes, in any form that `mtirl_algos.fit` takes. An occupancy vector and shuffled
            transitions have no steps, so they are fitted by feature matching.
        env: a seals tabular environment, or anything else that `as_mdp` converts. The net then reads one-hot states.
        reward_net: is trained in place. It may read the action and the next state.
        rng: for the policy's draws.
        optimizer_cls: a torch optimiser, to use in place of L-BFGS.
        optimizer_kwargs: its arguments. Given alone they are Adam's, as in imitation.
        discount: γ.
        linf_eps: without a prior, training stops when no entry of the gradient in the reward is larger.
        grad_l2_eps: training stops when the norm of the gradient per episode is smaller.
        log_interval: iterations between logs, or None.
        custom_logger: gets imitation's keys. By default nothing is printed.
        prior: None is plain maximum likelihood.
        objective: ``"likelihood"`` or ``"feature_matching"``.

    Attributes:
        converged: after `train`, whether a tolerance was met.

    Raises:
        InputError: if the environment does not show its dynamics, or the demonstrations or the prior do not fit.

    Example:
        >>> from imitation.rewards.reward_nets import BasicRewardNet
        >>> env = gym.make("mtirl/ObjectGridworld-v0", layout="small")
        >>> net = BasicRewardNet(env.observation_space, env.action_space, use_action=False, hid_sizes=[])
        >>> demos, rng = demonstrate(env, 10, seed=0), np.random.default_rng(0)
        >>> trainer = RegularizedMCEIRL(demos, env, net, rng, prior=GaussianPrior())
        >>> trainer.train().shape
        (16,)
    """

    def __init__(
        self,
        demonstrations: AnyEpisodes | np.ndarray | None,
        env: gym.Env | TabularMDP,
        reward_net: RewardNet,
        rng: np.random.Generator,
        optimizer_cls: type[torch.optim.Optimizer] | None = None,
        optimizer_kwargs: Mapping[str, object] | None = None,
        discount: float = 1.0,
        linf_eps: float = 1e-3,
        grad_l2_eps: float = 1e-4,
        log_interval: int | None = 100,
        *,
        custom_logger: HierarchicalLogger | None = None,
        prior: GaussianPrior | None = None,
        objective: str = "likelihood",
    ) -> None:
        check_choice("objective", objective, OBJECTIVES)
        self.mdp, self.prior, self.objective = as_mdp(env, discount=discount), prior, objective
        self.converged, self._visits = False, None
        n_states, n_actions = self.mdp.available.shape
        state_space, action_space = discrete_spaces(self.mdp, env)
        # The parent allocates arrays as long as the horizon, and its first torch optimiser takes seconds to import.
        stand_in: Any = SimpleNamespace(
            horizon=1, state_dim=n_states, action_dim=n_actions, state_space=state_space, action_space=action_space
        )
        optimizer: Any = optimizer_cls or (torch.optim.Adam if optimizer_kwargs else lambda *_, **__: None)
        limits = (discount, linf_eps, grad_l2_eps, log_interval)
        logger = custom_logger or quiet_logger()
        super().__init__(None, stand_in, reward_net, rng, optimizer, optimizer_kwargs, *limits, custom_logger=logger)
        self.env: Any = env
        uniform = np.broadcast_to(self._policy.pi, (self.mdp.horizon or 1, n_states, n_actions))
        self._policy = TablePolicy(state_space, action_space, uniform, rng)
        if prior:
            prior.centre(len(get_parameters(reward_net)))
        if demonstrations is not None:
            self.set_demonstrations(demonstrations)

    @property
    def optimizer(self) -> torch.optim.Optimizer:
        """The torch optimiser, if there is one. Assigning one makes `train` use it."""
        if self._optimizer is None:
            raise AttributeError("L-BFGS is no torch optimiser. For one, give optimizer_cls or optimizer_kwargs.")
        return self._optimizer

    @optimizer.setter
    def optimizer(self, optimizer: torch.optim.Optimizer | None) -> None:
        self._optimizer = optimizer

    def set_demonstrations(self, demonstrations: AnyEpisodes | np.ndarray) -> None:
        """Replace the demonstrations.

        Args:
            demonstrations: in any form that the constructor takes.

        Raises:
            InputError: if they do not fit the environment.
        """
        self._visits, self._n_episodes, self._statistics = self._counted(demonstrations)
        self.demo_state_om = self._visits

    def _counted(self, demonstrations: Any) -> tuple[Any, float, SufficientStatistics | None]:
        """The occupancy, the number of episodes, and the likelihood's statistics if the steps are known."""
        mdp = self.mdp
        if isinstance(demonstrations, np.ndarray):
            return checked_occupancy(demonstrations, mdp), 1.0, None
        try:
            if not (is_table(demonstrations) or isinstance(demonstrations, Mapping)):
                demonstrations = as_episodes(demonstrations, horizon=mdp.horizon)
            episodes = read_demonstrations(demonstrations, Domain.numbered(mdp, self.env)).episodes
        except UnorderedError as shuffled:
            return *timeless_visits(shuffled.columns, mdp, first_numbers(self.env)[0]), None
        statistics = gather_evidence(Features(mdp), replace(episodes, task=0 * episodes.task), self.objective)
        known = episodes.final >= 0
        visits = np.bincount(episodes.state, mdp.discount**episodes.step, mdp.n_states)
        visits += np.bincount(episodes.final[known], mdp.discount ** episodes.lengths[known], mdp.n_states)
        return visits / len(episodes), len(episodes), statistics

    @serial_blas()
    @progress_bar("Fitting")
    def train(self, max_iter: int = 1000) -> np.ndarray:
        """Fit `reward_net` in place.

        Training stops when the gradient per episode is within `grad_l2_eps` or, without a prior, when no entry of the
        gradient in the reward exceeds `linf_eps`. Without a prior it also stops, not `converged`, when its recent steps
        have gained less than that: the optimum is then usually at infinity.

        Args:
            max_iter: the most iterations to take.

        Returns:
            Shape (S,): the learned policy's discounted state occupancy over H + 1 states, as the parent's.

        Raises:
            InputError: if there are no demonstrations, or the net cannot read the environment's observations.
        """
        check_count("max_iter", max_iter)
        if self.demo_state_om is None:
            raise InputError("There are no demonstrations. Call set_demonstrations first.")
        if self.discount != self.mdp.discount:
            raise InputError("The demonstrations were counted under the old discount. Make a new trainer for another.")
        if self.demo_state_om is not self._visits:
            self.set_demonstrations(self.demo_state_om)
        net = NetTable(
            self.reward_net, self.mdp, getattr(getattr(self.env, "unwrapped", None), "observation_matrix", None)
        )
        if self._statistics is None and net.features.per_action:
            raise InputError("An occupancy has no actions, but the reward net reads them. Give trajectories.")
        parameters = get_parameters(self.reward_net)
        centre, strength = (
            (self.prior.centre(len(parameters)), self.prior.strength) if self.prior else (0 * parameters, 0)
        )
        tolerances, passes = (self.linf_eps, self.grad_l2_eps), count()

        def log(statistics: Callable[[], dict[str, float]]) -> None:
            if self.log_interval and (iteration := next(passes)) % self.log_interval == 0:
                for name, value in {"iteration": iteration, **statistics()}.items():
                    self.logger.record(name, value)
                self.logger.dump(iteration)

        fit = NetFit(net, self._objectives(), self._n_episodes, centre, strength, *tolerances, log)
        if self._optimizer:
            self.converged = fit.descend(self.reward_net, self.optimizer, max_iter)
        else:
            matching = self._statistics is None or self.objective == "feature_matching"
            parameters, self.converged = fit.solve(parameters, max_iter, matching)
            set_parameters(trainable(self.reward_net), parameters)
        policy = soft_policy(self.mdp, net.features.reward(net.table(get_parameters(self.reward_net))))
        self._policy.set_pi(policy)
        return visitations(self.mdp, policy)

    def _objectives(self) -> Callable[[Features, FloatArray], Objective]:
        if (statistics := self._statistics) is None:
            return partial(occupancy_objective, visits=np.asarray(self.demo_state_om), n_episodes=self._n_episodes)
        fixed = cache(lambda features: Objective([replace(statistics, features=features)]))
        return lambda features, reward: fixed(features)
