"""``Rainbow``. It keeps ``DoubleDQN``'s training loop, and changes how a batch is drawn and what its loss is."""

import math
from functools import partial
from typing import Any, ClassVar, Literal

import numpy as np
import torch as th
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback
from stable_baselines3.dqn.policies import DQNPolicy

from sb3_banana.ddqn import DoubleDQN, targets
from sb3_banana.ddqn.targets import TargetRule
from sb3_banana.rainbow import categorical, settings, support
from sb3_banana.rainbow.policies import CnnPolicy, Head, MlpPolicy, MultiInputPolicy, RainbowPolicy, RainbowQNetwork
from sb3_banana.rainbow.priorities import priorities_of, samples_at
from sb3_banana.rainbow.twins import TWINS
from sb3_banana.recipe.mirror import mirror_half
from sb3_banana.recipe.scaling import unit_of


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
    :param priority_beta_steps: When given, it rises over this many steps of the model's life, however they are cut.
    :param noisy: Explore by learned noise on the last hidden layer and the output.
    :param noisy_sigma: The scale of that noise at the start.
    :param n_atoms: Learn a distribution of returns over this many values (C51). 1 or ``None`` learns only their mean.
    :param v_min: The lowest of those values, at which lower returns are clipped. ``None`` lets it follow the returns.
    :param v_max: Likewise, the highest.
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "MlpPolicy": MlpPolicy,
        "CnnPolicy": CnnPolicy,
        "MultiInputPolicy": MultiInputPolicy,
    }
    _twins, _rules = TWINS, settings.RULES
    q_net: Any
    q_net_target: Any
    exploration_initial_eps: Any
    exploration_final_eps: Any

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
        priority_beta_steps: int | None = None,
        noisy: bool = True,
        noisy_sigma: float = 0.5,
        n_atoms: int | None = 51,
        v_min: float | None = None,
        v_max: float | None = None,
        _init_setup_model: bool = True,
        **kwargs: Any,
    ) -> None:
        kwargs.update(n_steps=n_steps, target_rule=target_rule, _init_setup_model=False)
        super().__init__(policy, env, *args, **kwargs)
        self.exploration_initial_eps, self.exploration_final_eps = exploration_initial_eps, exploration_final_eps
        self.dueling = dueling
        self.prioritized, self.priority_alpha, self.priority_beta = prioritized, priority_alpha, priority_beta
        self.priority_beta_steps = priority_beta_steps
        self.noisy, self.noisy_sigma = noisy, noisy_sigma
        self.n_atoms: Any = n_atoms
        self.v_min, self.v_max = v_min, v_max
        self._beta_start: list[Any] = []  # the priority_beta from which beta rises, and the step when it began to
        if self.policy_class in (MlpPolicy, MultiInputPolicy):
            self.policy_kwargs = {"net_arch": [100, 100], **self.policy_kwargs}
        if _init_setup_model:
            self._setup_model()

    def _sample(self, batch_size: int) -> Any:
        if self.prioritized:
            indices, weights = self._draw_by_priority(batch_size)
            replay_data = samples_at(self.replay_buffer, indices, weights, self.gamma, self._vec_normalize_env)
            replay_data = self._reviews.tamed(replay_data)
            return mirror_half(replay_data, self._mirror) if self._mirror else replay_data
        samples: Any = super()._sample(batch_size)
        return samples._replace(discounts=self.gamma) if samples.discounts is None else samples

    def _loss(self, replay_data: Any, selector: th.nn.Module, evaluator: th.nn.Module) -> th.Tensor:
        """Every pass through a noisy network draws its own noise, as in Fortunato et al. 2018."""
        if self.n_atoms > 1:
            logits, target = categorical.logits_and_target(
                replay_data, self.q_net, selector, evaluator, self.uses_masks
            )
            errors = losses = categorical.kl_divergence(target, logits)  # the priority too (Hessel et al. 2018)
            self._record_values(logits.softmax(dim=1) @ self.q_net.atoms, target @ self.q_net.atoms)
        else:
            noise = {"noise": True} if isinstance(self.q_net, RainbowQNetwork) else {}
            q_taken, td_targets = self._q_and_targets(replay_data, selector, evaluator, **noise)
            errors, losses = (
                td_targets - q_taken,
                targets.td_losses(q_taken, td_targets, self.loss, unit_of(self.q_net)),
            )
            self._record_values(q_taken, td_targets)
        if not self.prioritized:
            return losses.mean()
        loss = (replay_data.weights * losses).mean()
        if math.isfinite(loss.item()):  # else train() stops the run, and the priorities stay sound
            self._update_priorities(replay_data.indices, errors.detach().cpu().numpy().ravel())
        return loss

    def _draw_by_priority(self, batch_size: int) -> tuple[np.ndarray, np.ndarray]:
        """Indices into the replay buffer, and their importance weights."""
        return priorities_of(self.replay_buffer, self.priority_alpha).draw(batch_size, self._current_beta())

    def _update_priorities(self, indices: np.ndarray, errors: np.ndarray) -> None:
        priorities_of(self.replay_buffer, self.priority_alpha).update(indices, errors)

    def _current_beta(self) -> float:
        """It reaches 1 at the end of the first run, and stays there when training is continued with the same one."""
        if self._beta_start[:1] != [self.priority_beta]:
            self._beta_start = [self.priority_beta, self.lifetime_steps if self._beta_start else 0]
        steps = self.priority_beta_steps or self._run.length
        progress = min((self.lifetime_steps - self._beta_start[1]) / steps, 1.0) if steps else 0.0
        return self.priority_beta + progress * (1.0 - self.priority_beta)

    def _sample_action(self, learning_starts: int, action_noise: Any = None, n_envs: int = 1) -> tuple[Any, Any]:
        """An action that the noise has chosen ends n-step returns, as a random one does."""
        actions, buffer_actions = super()._sample_action(learning_starts, action_noise, n_envs)
        if self.noisy and self.cut_returns and self.n_steps > 1 and self.num_timesteps >= learning_starts:
            greedy = self._team.greedy_actions(self, self._last_obs, noise=False)
            self._random_actions.strayed += (buffer_actions != greedy).ravel().nonzero()[0].tolist()
        return actions, buffer_actions

    def _on_step(self) -> None:
        super()._on_step()
        # Sampling finds new rows by the buffer's position, which would look the same after a whole lap with no update.
        if self.prioritized and self.replay_buffer.pos <= 1:
            priorities_of(self.replay_buffer, self.priority_alpha)

    def _record_updates(self, losses: list[float]) -> None:
        super()._record_updates(losses)
        if self.prioritized:
            self.logger.record("train/priority_beta", self._current_beta())

    @property
    def _review(self) -> Any:
        return partial(support.fit_support, self) if self.n_atoms > 1 else None

    def _setup_model(self) -> None:
        super()._setup_model()
        if self.prioritized and self.replay_buffer is not None:
            priorities_of(self.replay_buffer, self.priority_alpha)  # refuses a buffer that cannot have priorities

    def _setup_learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        reset_num_timesteps: bool = True,
        *args: Any,
        **kwargs: Any,
    ) -> tuple[int, BaseCallback]:
        ready = super()._setup_learn(total_timesteps, callback, reset_num_timesteps, *args, **kwargs)
        if reset_num_timesteps and self.priority_beta_steps is None:
            self._beta_start = [self.priority_beta, self.lifetime_steps]
        self._current_beta()  # a new priority_beta rises from here
        return ready

    def _make_policy(self, **more: Any) -> Any:
        head = Head._make(getattr(self, name) for name in Head._fields)
        if issubclass(self.policy_class, RainbowPolicy):
            return super()._make_policy(**more, head=head)
        if not head.is_plain:
            raise ValueError(
                f"{self.policy_class.__name__} cannot build a dueling, noisy or distributional network. Give the "
                "policy by name, derive it from one in sb3_banana.rainbow, or switch dueling, noisy and n_atoms off."
            )
        return super()._make_policy(**more)
