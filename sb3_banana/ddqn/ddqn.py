"""``DoubleDQN``. ``train`` and the four methods below it are the whole algorithm."""

import math
from collections.abc import Sequence
from typing import Any, Literal, TypeVar, get_args

import torch as th
from stable_baselines3.common.base_class import maybe_make_env
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback, ReplayBufferSamples, Schedule
from stable_baselines3.common.utils import polyak_update
from stable_baselines3.dqn.policies import DQNPolicy, MultiInputPolicy

from sb3_banana import checks as settings
from sb3_banana.ddqn.accelerated import AcceleratedDQN
from sb3_banana.ddqn.mirror import mirror_half
from sb3_banana.ddqn.policies import MlpPolicy
from sb3_banana.ddqn.targets import Loss, TargetRule, assign_roles, td_losses, td_target, toss_coin

SelfDoubleDQN = TypeVar("SelfDoubleDQN", bound="DoubleDQN")


class DoubleDQN(AcceleratedDQN):
    """Double DQN (van Hasselt et al. 2016) in which a coin decides which network picks and which one values.

    The arguments are those of SB3's ``DQN``, with the defaults of the Banana task. These differ or are new:

    :param tau: How far the target network moves toward the online one in an update. ``"auto"`` is 0.001, or SB3's
        hard copy of 1.0 when ``target_update_interval`` is given.
    :param target_update_interval: Environment steps between updates of the target network. ``None`` updates it after
        every gradient step.
    :param exploration_fraction: When given, epsilon falls linearly over this fraction of the run, as in SB3.
    :param max_grad_norm: When given, the gradient is clipped to this norm.
    :param policy_kwargs: As in SB3, but ``net_arch`` defaults to [100, 100] (except for ``CnnPolicy``).
    :param target_rule: ``"double"``: the online network picks the next action and the target network values it.
        ``"randomized"``: a coin for each gradient step may swap the two. ``"vanilla"``: the target network does both.
    :param detach_target: If False, the gradient also flows through the next value when the online network gives it.
    :param loss: ``"mse"``, or ``"huber"`` as in SB3.
    :param exploration_decay: What epsilon is multiplied by after each episode. ``None`` selects SB3's linear schedule.
        ``"auto"`` is 0.995, or ``None`` when ``exploration_fraction`` is given.
    :param exploration_weights: How likely each action is when a random one is due. ``None`` makes all alike.
    :param stop_when_solved: Stop once the mean of the last 100 scores reaches the env's ``reward_threshold``.
        The attribute ``solved_episode`` holds that episode in either case.
    :param mirror: Mirror half of every batch, with the env's ``mirror_symmetry``.
    :param fused: Let compiled code do the same arithmetic wherever it applies. False forces torch.
    """

    def __init__(
        self,
        policy: str | type[DQNPolicy],
        env: GymEnv | str | None,
        learning_rate: float | Schedule = 5e-4,
        buffer_size: int = 100_000,
        learning_starts: int = 64,
        batch_size: int = 64,
        tau: float | Literal["auto"] = "auto",
        gamma: float = 0.99,
        train_freq: int | tuple[int, str] = 4,
        gradient_steps: int = 1,
        replay_buffer_class: type[ReplayBuffer] | None = None,
        replay_buffer_kwargs: dict[str, Any] | None = None,
        optimize_memory_usage: bool = False,
        n_steps: int = 1,
        target_update_interval: int | None = None,
        exploration_fraction: float | None = None,
        exploration_initial_eps: float = 1.0,
        exploration_final_eps: float = 0.01,
        max_grad_norm: float | None = None,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        policy_kwargs: dict[str, Any] | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: th.device | str = "auto",
        _init_setup_model: bool = True,
        *,
        target_rule: TargetRule = "randomized",
        detach_target: bool = True,
        loss: Loss = "mse",
        exploration_decay: float | Literal["auto"] | None = "auto",
        exploration_weights: Sequence[float] | None = None,
        stop_when_solved: bool = False,
        mirror: bool = False,
        fused: bool = True,
    ) -> None:
        if env is not None:
            env = maybe_make_env(env, verbose)
            settings.check_action_space(env.action_space)
        super().__init__(
            policy,
            env,
            learning_rate=learning_rate,
            buffer_size=buffer_size,
            learning_starts=learning_starts,
            batch_size=batch_size,
            tau=tau,
            gamma=gamma,
            train_freq=train_freq,
            gradient_steps=gradient_steps,
            replay_buffer_class=replay_buffer_class,
            replay_buffer_kwargs=replay_buffer_kwargs,
            optimize_memory_usage=optimize_memory_usage,
            n_steps=n_steps,
            target_update_interval=target_update_interval,
            exploration_fraction=exploration_fraction,
            exploration_initial_eps=exploration_initial_eps,
            exploration_final_eps=exploration_final_eps,
            max_grad_norm=max_grad_norm,
            stats_window_size=stats_window_size,
            tensorboard_log=tensorboard_log,
            policy_kwargs=policy_kwargs,
            verbose=verbose,
            seed=seed,
            device=device,
            _init_setup_model=False,
        )
        self.target_rule = target_rule
        self.detach_target = detach_target
        self.loss = loss
        self.exploration_decay = exploration_decay
        self.exploration_weights = exploration_weights
        self.stop_when_solved = stop_when_solved
        self.mirror = mirror
        self.fused = fused
        if policy in ("MlpPolicy", "MultiInputPolicy", DQNPolicy, MlpPolicy, MultiInputPolicy):
            self.policy_kwargs = {"net_arch": [100, 100], **self.policy_kwargs}
        if _init_setup_model:
            self._setup_model()

    def train(self, gradient_steps: int, batch_size: int = 100) -> None:
        if learner := self._fused_learner():
            return self._record_updates(learner.train(gradient_steps, batch_size))

        self.policy.set_training_mode(True)
        self._update_learning_rate(self.policy.optimizer)

        losses = []
        for _ in range(gradient_steps):
            replay_data = self._sample(batch_size)
            heads = self.target_rule == "randomized" and toss_coin()
            selector, evaluator = assign_roles(self.target_rule, heads, self.q_net, self.q_net_target)
            loss = self._loss(replay_data, selector, evaluator)
            losses.append(self._finite(loss.item()))
            self._optimize(loss)
            if self.target_update_interval is None:
                self._update_target()

        self._record_updates(losses)

    def _sample(self, batch_size: int) -> ReplayBufferSamples:
        replay_data = self.replay_buffer.sample(batch_size, env=self._vec_normalize_env)
        return mirror_half(replay_data, self._symmetry()) if self.mirror else replay_data

    def _loss(self, replay_data: ReplayBufferSamples, selector: th.nn.Module, evaluator: th.nn.Module) -> th.Tensor:
        """The batch's loss, when ``selector`` picks the next action and ``evaluator`` values it."""
        with th.no_grad():
            q_selector = selector(replay_data.next_observations)
        with th.set_grad_enabled(evaluator is self.q_net and not self.detach_target):
            q_evaluator = q_selector if evaluator is selector else evaluator(replay_data.next_observations)
        discounts = self.gamma if replay_data.discounts is None else replay_data.discounts
        targets = td_target(
            replay_data.rewards, replay_data.dones, discounts, q_selector=q_selector, q_evaluator=q_evaluator
        )
        q_taken = self.q_net(replay_data.observations).gather(1, replay_data.actions.long())
        return td_losses(q_taken, targets, self.loss).mean()

    def _optimize(self, loss: th.Tensor) -> None:
        self.policy.optimizer.zero_grad()
        loss.backward()
        if self.max_grad_norm is not None:
            th.nn.utils.clip_grad_norm_(self.q_net.parameters(), self.max_grad_norm)
        self.policy.optimizer.step()

    def _update_target(self) -> None:
        polyak_update(self.q_net.parameters(), self.q_net_target.parameters(), self.tau)
        polyak_update(self.batch_norm_stats, self.batch_norm_stats_target, 1.0)

    def _on_step(self) -> None:
        super()._on_step()
        self._n_calls += 1
        interval = self.target_update_interval
        if interval is not None and self._n_calls % max(interval // self.n_envs, 1) == 0:
            self._update_target()

    def _finite(self, loss: float) -> float:
        if not math.isfinite(loss):
            # A ValueError, which Zoo's search takes for a trial to prune.
            raise ValueError(
                f"The loss is not finite ({loss}) at step {self.num_timesteps:,}, so training has stopped. Check the "
                "environment for NaN or infinite values, or lower learning_rate, or set loss='huber' or max_grad_norm."
            )
        return loss

    def _record_updates(self, losses: list[float]) -> None:
        self._n_updates += len(losses)
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        self.logger.record("train/loss", sum(losses) / max(len(losses), 1))

    def _check_settings(self) -> None:
        super()._check_settings()
        self.target_rule = settings.choice("target_rule", self.target_rule, get_args(TargetRule))
        self.loss = settings.choice("loss", self.loss, get_args(Loss))
        for name in ("detach_target", "stop_when_solved", "mirror", "fused"):
            setattr(self, name, settings.switch(name, getattr(self, name)))

    def learn(
        self: SelfDoubleDQN,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int = 4,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> SelfDoubleDQN:
        name = tb_log_name or type(self).__name__
        return super().learn(total_timesteps, callback, log_interval, name, reset_num_timesteps, progress_bar)
