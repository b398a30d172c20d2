"""``Rainbow``. It keeps ``DoubleDQN``'s training loop, and changes how a batch is drawn and what its loss is."""

import math
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import torch as th
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.dqn.policies import DQNPolicy

from sb3_banana import checks as settings
from sb3_banana.ddqn import DoubleDQN
from sb3_banana.ddqn.mirror import mirror_half
from sb3_banana.ddqn.targets import TargetRule
from sb3_banana.rainbow.fused import allow_list
from sb3_banana.rainbow.losses import categorical_losses, scalar_losses
from sb3_banana.rainbow.policies import CnnPolicy, Head, MlpPolicy, MultiInputPolicy, RainbowPolicy
from sb3_banana.rainbow.priorities import priorities_of, sample_by_priority

if TYPE_CHECKING:
    from sb3_banana.ddqn.fused.binding import Learner

MAX_ATOMS = 10_000
SUPPORT_CHECK_INTERVAL = 1000  # gradient steps
MOST_TARGETS_OUTSIDE = 0.25  # of a batch, before a warning


class Rainbow(DoubleDQN):
    """Rainbow (Hessel et al. 2018): ``DoubleDQN`` with four more extensions, each of which can be switched off.

    It takes all the arguments of ``DoubleDQN``. These differ or are new:

    :param n_steps: The length of the returns, 3 by default.
    :param target_rule: ``"double"`` by default.
    :param exploration_initial_eps: With ``noisy``, epsilon is 0 unless you give one of the ``exploration_`` arguments.
        Otherwise ``"auto"`` is 1.0.
    :param exploration_final_eps: Likewise, and otherwise 0.01.
    :param dueling: Split the last hidden layer and the output into a value stream and an advantage stream.
    :param prioritized: Replay transitions in proportion to their last error, and correct for it with weights.
    :param priority_alpha: The exponent of that error. 0 is uniform replay.
    :param priority_beta: The exponent of the weights at the start. It rises to 1, the full correction, over the run.
    :param noisy: Explore by learned noise on the last hidden layer and the output.
    :param noisy_sigma: The scale of that noise at the start.
    :param n_atoms: Learn a distribution of returns over this many values (C51). 1 or ``None`` learns only their mean.
    :param v_min: The lowest of those values. Discounted returns beyond the two ends are clipped.
    :param v_max: The highest.
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "MlpPolicy": MlpPolicy,
        "CnnPolicy": CnnPolicy,
        "MultiInputPolicy": MultiInputPolicy,
    }
    exploration_initial_eps: Any
    exploration_final_eps: Any
    _next_support_check = 0

    def __init__(
        self,
        policy: str | type[DQNPolicy],
        env: GymEnv | str | None,
        *args: Any,
        n_steps: int = 3,
        target_rule: TargetRule = "double",
        exploration_initial_eps: float | Literal["auto"] = "auto",
        exploration_final_eps: float | Literal["auto"] = "auto",
        dueling: bool = True,
        prioritized: bool = True,
        priority_alpha: float = 0.5,
        priority_beta: float = 0.4,
        noisy: bool = True,
        noisy_sigma: float = 0.5,
        n_atoms: int | None = 51,
        v_min: float = -10.0,
        v_max: float = 10.0,
        _init_setup_model: bool = True,
        **kwargs: Any,
    ) -> None:
        kwargs.update(n_steps=n_steps, target_rule=target_rule, _init_setup_model=False)
        super().__init__(policy, env, *args, **kwargs)
        self.exploration_initial_eps, self.exploration_final_eps = exploration_initial_eps, exploration_final_eps
        self.dueling = dueling
        self.prioritized, self.priority_alpha, self.priority_beta = prioritized, priority_alpha, priority_beta
        self.noisy, self.noisy_sigma = noisy, noisy_sigma
        self.n_atoms: Any = n_atoms
        self.v_min, self.v_max = v_min, v_max
        self._network_settings: dict[str, Any] = {}  # those that the weights were made for
        if self.policy_class in (MlpPolicy, MultiInputPolicy):
            self.policy_kwargs = {"net_arch": [100, 100], **self.policy_kwargs}
        if _init_setup_model:
            self._setup_model()

    def _sample(self, batch_size: int) -> Any:
        replay_data = self._draw(batch_size)
        if replay_data.discounts is None:
            replay_data = replay_data._replace(discounts=self.gamma)
        if self._support_check_is_due():
            discounts = (1 - replay_data.dones) * replay_data.discounts
            self._check_support(replay_data.next_observations, replay_data.rewards, discounts)
        return mirror_half(replay_data, self._symmetry()) if self.mirror else replay_data

    def _draw(self, batch_size: int) -> Any:
        if not self.prioritized:
            return self.replay_buffer.sample(batch_size, env=self._vec_normalize_env)
        return sample_by_priority(
            self.replay_buffer,
            batch_size,
            alpha=self.priority_alpha,
            beta=self._current_beta(),
            gamma=self.gamma,
            vec_normalize=self._vec_normalize_env,
        )

    def _loss(self, replay_data: Any, selector: th.nn.Module, evaluator: th.nn.Module) -> th.Tensor:
        roles = {"selector": selector, "evaluator": evaluator}
        if self.n_atoms > 1:
            losses, errors = categorical_losses(replay_data, self.q_net, **roles)
        else:
            losses, errors = scalar_losses(
                replay_data, self.q_net, **roles, loss=self.loss, detach_target=self.detach_target
            )
        if not self.prioritized:
            return losses.mean()
        loss = (replay_data.weights * losses).mean()
        if math.isfinite(loss.item()):  # else train() stops the run, and the priorities stay sound
            priorities = priorities_of(self.replay_buffer, self.priority_alpha)
            priorities.update(replay_data.indices, errors.cpu().numpy().ravel())
        return loss

    def _current_beta(self) -> float:
        """It reaches 1 at the end of the first run, and stays there when training is continued."""
        progress = min(self.num_timesteps / self._linear_horizon, 1.0) if self._linear_horizon else 0.0
        return self.priority_beta + progress * (1.0 - self.priority_beta)

    def _store_transition(self, replay_buffer: Any, *args: Any, **kwargs: Any) -> None:
        super()._store_transition(replay_buffer, *args, **kwargs)
        # Sampling admits new rows by the buffer's position. Two more looks in each lap keep a whole lap from hiding.
        if self.prioritized and replay_buffer.pos <= 1:
            priorities_of(replay_buffer, self.priority_alpha)

    def _record_updates(self, losses: list[float]) -> None:
        super()._record_updates(losses)
        if self.prioritized:
            self.logger.record("train/priority_beta", self._current_beta())

    def _support_check_is_due(self) -> bool:
        return self.n_atoms > 1 and self._n_updates >= self._next_support_check

    def _check_support(self, next_observations: Any, rewards: th.Tensor, discounts: th.Tensor) -> None:
        """Where all returns are clipped alike, all actions look alike, and nothing else would say why."""
        self._next_support_check = self._n_updates + SUPPORT_CHECK_INTERVAL
        with th.no_grad():
            targets = rewards + discounts * self.q_net_target(next_observations).amax(dim=1, keepdim=True)
        if ((targets < self.v_min) | (targets > self.v_max)).float().mean() > MOST_TARGETS_OUTSIDE:
            warnings.warn(
                f"Many returns lie outside v_min={self.v_min:g} to v_max={self.v_max:g} and are clipped. Widen that "
                "range to the discounted returns (a reward of r at every step adds up to r / (1 - gamma)), or set "
                "n_atoms=1.",
                stacklevel=1,  # one place, so Python shows it once
            )

    def _obstacles(self) -> Iterator[str]:
        return allow_list.obstacles(self, Rainbow)

    def _make_learner(self) -> "Learner":
        from sb3_banana.rainbow.fused.learner import FusedRainbowLearner  # Numba takes a while to import

        return FusedRainbowLearner(self)

    def _setup_model(self) -> None:
        self._check_switches()
        given = self.policy_kwargs
        if issubclass(self.policy_class, RainbowPolicy):  # only for the moment: the settings are stored once
            self.policy_kwargs = {**given, "head": self._head()}
        super()._setup_model()
        self.policy_kwargs = given
        if self.prioritized:
            priorities_of(self.replay_buffer, self.priority_alpha)

    def _head(self) -> Head:
        return Head(**{name: getattr(self, name) for name in Head._fields})

    def _check_switches(self) -> None:
        for name in ("dueling", "prioritized", "noisy"):
            setattr(self, name, settings.switch(name, getattr(self, name)))
        self.priority_alpha = settings.number("priority_alpha", self.priority_alpha, 0, 1)
        self.priority_beta = settings.number("priority_beta", self.priority_beta, 0, 1)
        self.noisy_sigma = settings.number("noisy_sigma", self.noisy_sigma, 0, 100)
        self._check_atoms()
        if not self._head().is_plain and not issubclass(self.policy_class, RainbowPolicy):
            raise ValueError(
                f"{self.policy_class.__name__} cannot build a dueling, noisy or distributional network. Give the "
                "policy by name, derive it from one in sb3_banana.rainbow, or switch dueling, noisy and n_atoms off."
            )
        names = ["dueling", "noisy", "n_atoms", *(["v_min", "v_max"] if self.n_atoms > 1 else [])]
        for name, saved in self._network_settings.items():
            if getattr(self, name) != saved:
                settings.refuse(name, getattr(self, name), f"{saved}, which the saved network was built for")
        self._network_settings = {name: getattr(self, name) for name in names}

    def _check_atoms(self) -> None:
        self.n_atoms = settings.whole_number("n_atoms (1 for no distribution)", self.n_atoms or 1, 1)
        if self.n_atoms > MAX_ATOMS:
            settings.refuse("n_atoms", self.n_atoms, f"at most {MAX_ATOMS:,}")
        self.v_min = settings.number("v_min", self.v_min, -1e30, 1e30)
        self.v_max = settings.number("v_max", self.v_max, self.v_min, 1e30, above=True)
        if self.n_atoms > 1 and not self.detach_target:
            raise ValueError(
                "detach_target=False has no meaning with n_atoms above 1: C51 fits the network to a fixed target "
                "distribution, and has no gradient through it. Set detach_target=True or n_atoms=1."
            )
        if self.n_atoms > 1 and self.loss == "huber":
            raise ValueError(
                "loss='huber' has no meaning with n_atoms above 1: C51's loss is a KL divergence between "
                "distributions. Leave loss out, or set n_atoms=1."
            )

    def _check_exploration(self) -> None:
        start, floor = self.exploration_initial_eps, self.exploration_final_eps
        unasked = (start, floor, self.exploration_decay, self.exploration_fraction) == ("auto", "auto", "auto", None)
        if start == "auto":
            self.exploration_initial_eps = 0.0 if self.noisy and unasked else 1.0
        if floor == "auto":
            self.exploration_final_eps = 0.0 if self.exploration_initial_eps == 0 else 0.01
        super()._check_exploration()
