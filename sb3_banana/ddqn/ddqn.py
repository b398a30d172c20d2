"""``DoubleDQN``. ``train`` and the six methods below it are the whole learning rule.

Compiled twins stand in for the methods marked ``@twinned``, and for acting and storing, but only while this code and
all that it calls are unchanged. So edit freely: what you write is what runs.
"""

import math
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any, ClassVar, Literal, TypeVar

import numpy as np
import torch as th
from stable_baselines3 import DQN
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import (
    GymEnv,
    MaybeCallback,
    ReplayBufferSamples,
    RolloutReturn,
    Schedule,
    TrainFreq,
)
from stable_baselines3.common.utils import LinearSchedule, get_parameters_by_name, polyak_update
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv
from stable_baselines3.dqn.policies import DQNPolicy, MultiInputPolicy, QNetwork

from sb3_banana.ddqn import acceleration, buffers, env_checks, exploration, resuming, saving, settings, targets
from sb3_banana.ddqn.env_record import describe_env, describe_normalization
from sb3_banana.ddqn.mirror import find_mirror, mirror_half
from sb3_banana.ddqn.policies import MlpPolicy, playing_with
from sb3_banana.ddqn.targets import Loss, TargetRule
from sb3_banana.ddqn.vec_env import LeanVecEnv
from sb3_banana.envs.symmetry import Symmetry
from sb3_banana.fused.definitions import twinned
from sb3_banana.solving import WINDOW, solving_episode

if TYPE_CHECKING:
    from sb3_banana.fused.engine import Engine

Observation = np.ndarray | dict[str, np.ndarray]
SelfDoubleDQN = TypeVar("SelfDoubleDQN", bound="DoubleDQN")


class DoubleDQN(DQN):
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
    :param gap_penalty: Advantage learning (Bellemare et al. 2016): each reward is lowered by this share of how much
        worse its action looks than the best one. That widens small gaps between actions. 0 is off.
    :param exploration_decay: What epsilon is multiplied by after each episode. ``None`` selects SB3's linear schedule.
        ``"auto"`` is 0.995, or ``None`` when ``exploration_fraction`` is given.
    :param exploration_weights: How likely each action is when a random one is due. ``None`` makes all alike.
    :param stop_when_solved: Stop once the mean of the last 100 scores reaches the env's ``reward_threshold``.
        The attribute ``solved_episode`` holds that episode in either case.
    :param mirror: Mirror half of every batch. True takes the env's ``mirror_symmetry``. For an env that has none, give
        the three lists ``[order, signs, actions]`` here.
    :param fused: Let compiled code do the same arithmetic wherever it applies. False forces torch.
    :param predict_with: Which network plays in ``predict``: ``"online"``, or ``"target"``, which under soft updates
        is a slow average of the online one and scores more steadily. Training always explores with the online one.
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {**DQN.policy_aliases, "MlpPolicy": MlpPolicy}
    replay_buffer: ReplayBuffer
    # SB3 types these as plain numbers. Here they may also be None or "auto".
    tau: Any
    target_update_interval: Any
    exploration_fraction: Any
    max_grad_norm: Any

    # How to rebuild the environment. These are saved, so a model that is loaded without one keeps them.
    env_id: str | None = None
    env_kwargs: dict[str, Any] | None = None
    env_wrapper: Any = None  # in the notation of Zoo's YAML; set by whoever applied it
    wrapper_names: list[str] | None = None  # of all the Gymnasium wrappers, to notice one that cannot be rebuilt
    frame_stack: int | None = None
    normalization: dict[str, Any] | None = None
    algorithm_class: str | None = None  # the subclass that ``load`` should make, as "module.Class"
    imported = False  # whether the first weights were trained elsewhere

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
        mirror: bool | Sequence[Sequence[int]] = False,
        fused: bool = True,
        predict_with: Literal["online", "target"] = "online",
        gap_penalty: float = 0.0,
    ) -> None:
        super().__init__(
            policy,
            env_checks.usable_env(env, verbose),  # type: ignore[arg-type]
            learning_rate=learning_rate,
            buffer_size=buffer_size,
            learning_starts=learning_starts,
            batch_size=batch_size,
            tau=tau,  # type: ignore[arg-type]
            gamma=gamma,
            train_freq=train_freq,
            gradient_steps=gradient_steps,
            replay_buffer_class=replay_buffer_class,
            replay_buffer_kwargs=replay_buffer_kwargs,
            optimize_memory_usage=optimize_memory_usage,
            n_steps=n_steps,
            target_update_interval=target_update_interval,  # type: ignore[arg-type]
            exploration_fraction=exploration_fraction,  # type: ignore[arg-type]
            exploration_initial_eps=exploration_initial_eps,
            exploration_final_eps=exploration_final_eps,
            max_grad_norm=max_grad_norm,  # type: ignore[arg-type]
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
        self.gap_penalty = gap_penalty
        self.exploration_decay: Any = exploration_decay
        self.exploration_weights = exploration_weights
        self.stop_when_solved = stop_when_solved
        self.mirror = mirror
        self.fused = fused
        self.predict_with = predict_with
        if policy in ("MlpPolicy", "MultiInputPolicy", DQNPolicy, MlpPolicy, MultiInputPolicy):
            self.policy_kwargs = {"net_arch": [100, 100], **self.policy_kwargs}

        self.solved_episode: int | None = None
        self._recent_scores: deque[float] = deque(maxlen=WINDOW)
        self._reward_threshold: float | None = None
        self._first_epsilon: float | None = None  # the exploration_initial_eps from which epsilon has been falling
        self._linear_start = 0  # the environment step at which it began to
        self._linear_horizon = 0  # the length of the first run in environment steps, which a continued run keeps
        self._refilled_at = 0  # the environment step before which a continued run only collects
        self._stopped_rollout: RolloutReturn | None = None  # one that a callback has cut short
        self._has_warned_of_restart = False
        self._device_was_auto = device == "auto"
        self._mirror: Symmetry | None = None
        self._engine: Engine | None = None
        self._path: str | None = None  # which parts are fused, in words; None until that has been checked
        if _init_setup_model:
            self._setup_model()

    @twinned
    def train(self, gradient_steps: int, batch_size: int = 100) -> None:
        self.policy.set_training_mode(True)
        self._update_learning_rate(self.policy.optimizer)

        losses = []
        for _ in range(gradient_steps):
            # 1. Draw a batch of transitions (s, a, r, s').
            replay_data = self._sample(batch_size)
            if self.gap_penalty:
                replay_data = self._penalize_gaps(replay_data)
            # 2. Toss a coin for which network picks the next action a', and which one values it.
            heads = self.target_rule == "randomized" and targets.toss_coin()
            selector, evaluator = targets.assign_roles(self.target_rule, heads, self.q_net, self.q_net_target)
            # 3. Move Q(s, a) toward r + gamma * Q_evaluator(s', a').
            loss = self._loss(replay_data, selector, evaluator)
            losses.append(self._check_finite(loss.item()))
            self._optimize(loss)
            # 4. Move the target network a little toward the online one.
            if self.target_update_interval is None:
                self._update_target()

        self._record_updates(losses)

    def _sample(self, batch_size: int) -> ReplayBufferSamples:
        replay_data = self.replay_buffer.sample(batch_size, env=self._vec_normalize_env)
        return mirror_half(replay_data, self._symmetry()) if self.mirror else replay_data

    def _penalize_gaps(self, replay_data: ReplayBufferSamples) -> ReplayBufferSamples:
        with th.no_grad():
            gaps = targets.action_gaps(self.q_net_target(replay_data.observations), replay_data.actions)
        return replay_data._replace(rewards=replay_data.rewards - self.gap_penalty * gaps)

    def _loss(self, replay_data: ReplayBufferSamples, selector: th.nn.Module, evaluator: th.nn.Module) -> th.Tensor:
        """The batch's loss, when ``selector`` picks the next action and ``evaluator`` values it."""
        q_taken, td_targets = self._q_and_targets(replay_data, selector, evaluator)
        self._record_values(q_taken, td_targets)
        return targets.td_losses(q_taken, td_targets, self.loss).mean()

    def _q_and_targets(
        self, replay_data: ReplayBufferSamples, selector: th.nn.Module, evaluator: th.nn.Module, **options: Any
    ) -> tuple[th.Tensor, th.Tensor]:
        """Q(s, a) and its target, both ``(batch, 1)``. ``options`` go to the networks: Rainbow asks for noise."""
        with th.no_grad():
            q_selector = selector(replay_data.next_observations, **options)
        with th.set_grad_enabled(evaluator is self.q_net and not self.detach_target):
            q_evaluator = q_selector if evaluator is selector else evaluator(replay_data.next_observations, **options)
        discounts = self.gamma if replay_data.discounts is None else replay_data.discounts
        td_targets = targets.td_target(
            replay_data.rewards, replay_data.dones, discounts, q_selector=q_selector, q_evaluator=q_evaluator
        )
        return self.q_net(replay_data.observations, **options).gather(1, replay_data.actions.long()), td_targets

    @twinned
    def _optimize(self, loss: th.Tensor) -> None:
        self.policy.optimizer.zero_grad()
        loss.backward()
        if self.max_grad_norm is not None:
            th.nn.utils.clip_grad_norm_(self.q_net.parameters(), self.max_grad_norm)
        self.policy.optimizer.step()

    @twinned
    def _update_target(self) -> None:
        polyak_update(self.q_net.parameters(), self.q_net_target.parameters(), self.tau)
        polyak_update(self.batch_norm_stats, self.batch_norm_stats_target, 1.0)

    # Acting

    @property
    def playing_net(self) -> QNetwork:
        """The network that ``predict`` plays with."""
        return self.q_net_target if self.predict_with == "target" else self.q_net

    def predict(
        self,
        observation: Observation,
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...] | None]:
        """The greedy action or, unless ``deterministic``, an epsilon-greedy one with a coin for each observation."""
        plays_online = self.predict_with == "online" or exploration.is_training_step()
        with nullcontext() if plays_online else playing_with(self.policy, self.q_net_target):
            if deterministic:
                return self.policy.predict(observation, state, episode_start, deterministic=True)
            actions = self._greedy_actions(observation)
        return exploration.explore(actions, self.exploration_rate, self._random_action), state

    def _greedy_actions(self, observation: Observation) -> np.ndarray:
        """The greedy actions, before epsilon-greedy exploration is applied. Noisy networks draw their noise here."""
        return self.policy.predict(observation, deterministic=False)[0]

    def _random_action(self) -> Any:
        if self.exploration_weights is None:
            return self.action_space.sample()
        return self.action_space.sample(probability=np.divide(self.exploration_weights, sum(self.exploration_weights)))

    def _sample_action(
        self, learning_starts: int, action_noise: ActionNoise | None = None, n_envs: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        if self.num_timesteps < learning_starts:
            actions = np.array([self._random_action() for _ in range(n_envs)])
            return actions, actions
        return super()._sample_action(learning_starts, action_noise, n_envs)

    # The training loop, which is SB3's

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
        buffers.ensure_buffer(self)
        self._engine = self._path = None
        engine = self._checked_engine()
        try:
            with nullcontext() if engine is None else engine.limited_threads():
                return super().learn(total_timesteps, callback, log_interval, name, reset_num_timesteps, progress_bar)
        finally:
            self._engine = self._path = None  # between runs a model may be changed at will

    def _setup_learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        reset_num_timesteps: bool = True,
        tb_log_name: str = "run",
        progress_bar: bool = False,
    ) -> tuple[int, BaseCallback]:
        env_checks.adopt_env(self)
        self._mirror = None  # the setting may have changed since the last run
        resuming.start_or_continue(self, total_timesteps, reset_num_timesteps)
        return super()._setup_learn(total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar)

    def collect_rollouts(
        self, env: VecEnv, callback: BaseCallback, train_freq: TrainFreq, *args: Any, **kwargs: Any
    ) -> RolloutReturn:
        unsolved = self.solved_episode is None
        while True:
            if self._engine is not None and not self._engine.was_checked_recently():
                self._checked_engine()
            collect = (self._engine and self._engine.collect_rollouts) or super().collect_rollouts
            if self._stopped_rollout is None:
                rollout = collect(env, callback, train_freq, *args, **kwargs)
            else:
                rollout = resuming.complete_rollout(self, collect, env, callback, train_freq, *args, **kwargs)
            if not rollout.continue_training:
                return resuming.finish_stopped_step(self, rollout, callback.locals)
            if self.stop_when_solved and unsolved and self.solved_episode is not None:
                return rollout._replace(continue_training=False)
            if self.num_timesteps >= self._refilled_at:
                return rollout

    def _store_transition(self, replay_buffer: ReplayBuffer, *args: Any, **kwargs: Any) -> None:
        # Clear a stale timeout flag: add() only writes it when handle_timeout_termination is on.
        replay_buffer.timeouts[replay_buffer.pos] = 0
        super()._store_transition(replay_buffer, *args, **kwargs)

    def _on_step(self) -> None:
        """After each step of the environments. SB3's version would move the target network on a clock of its own."""
        if self.exploration_schedule is not self._unused_schedule:  # the user has assigned one, as SB3 allows
            self.exploration_rate = self.exploration_schedule(self._current_progress_remaining)
        elif self.exploration_decay is None:
            self.exploration_rate = exploration.linear_epsilon(self)
        self.logger.record("rollout/exploration_rate", self.exploration_rate)
        self._n_calls += 1
        interval = self.target_update_interval
        if interval is not None and self._n_calls % max(interval // self.n_envs, 1) == 0:
            self._update_target()

    def _update_info_buffer(self, infos: list[dict[str, Any]], dones: np.ndarray | None = None) -> None:
        super()._update_info_buffer(infos, dones)
        if dones is not None and True in dones.tolist():
            for earlier, index in enumerate(np.flatnonzero(dones)):
                self._on_episode_end(self._episode_num + earlier + 1, infos[index])

    def _on_episode_end(self, episode: int, info: dict[str, Any]) -> None:
        if self.exploration_decay is not None:
            self.exploration_rate = max(self.exploration_rate * self.exploration_decay, self.exploration_final_eps)
        if "episode" in info:
            self._recent_scores.append(float(info["episode"]["r"]))
        threshold, scores = self._reward_threshold, self._recent_scores
        if self.solved_episode is None and threshold is not None and solving_episode(scores, threshold):
            self.solved_episode = episode
            self._log(f"Solved at episode {episode}: the mean of the last {WINDOW} scores is {np.mean(scores):.2f}")

    # Logging

    def _check_finite(self, loss: float) -> float:
        if not math.isfinite(loss):
            # A ValueError, which Zoo's search takes for a trial to prune.
            raise ValueError(
                f"The loss is not finite ({loss}) at step {self.num_timesteps:,}, so training has stopped. Check the "
                "environment for NaN or infinite values, or lower learning_rate, or set loss='huber' or max_grad_norm."
            )
        return loss

    _finite = _check_finite  # for subclasses that have copied train() from the first release

    def _record_values(self, q_taken: th.Tensor, td_targets: th.Tensor) -> None:
        if hasattr(self, "_logger"):  # there is none before the first learn()
            self.logger.record_mean("train/q_mean", q_taken.detach().mean().item())
            self.logger.record_mean("train/td_error", (td_targets - q_taken).detach().abs().mean().item())

    def _record_updates(self, losses: list[float]) -> None:
        self._n_updates += len(losses)
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        self.logger.record("train/loss", sum(losses) / max(len(losses), 1))

    def dump_logs(self) -> None:
        if self.solved_episode is not None:
            self.logger.record("rollout/solved_episode", self.solved_episode)
        super().dump_logs()

    def _log(self, message: str) -> None:
        if self.verbose >= 1:
            print(message)

    # Setting up

    def _setup_model(self) -> None:
        """In place of SB3's, which writes its choice of buffer into the settings, where it outlives a new ``n_steps``.

        The settings are checked here, because the keywords of ``load`` never pass through ``__init__``.
        """
        automatic = [name for name in settings.MAY_BE_AUTO if getattr(self, name) == "auto"]
        self._check_settings()
        self._automatic = {name: getattr(self, name) for name in automatic}
        self._convert_train_freq()
        self._setup_lr_schedule()
        self.set_random_seed(self.seed)
        if self.replay_buffer is None:
            self.replay_buffer = buffers.first_buffer(self)
        self.policy = self._make_policy().to(self.device)
        self._create_aliases()
        self.batch_norm_stats = get_parameters_by_name(self.q_net, ["running_"])
        self.batch_norm_stats_target = get_parameters_by_name(self.q_net_target, ["running_"])
        self.exploration_schedule = self._unused_schedule = LinearSchedule(
            self.exploration_initial_eps, self.exploration_final_eps, exploration.linear_fraction(self)
        )
        exploration.follow_new_start(self)
        self._record_env()

    def _check_settings(self) -> None:
        settings.check_settings(self)

    def _make_policy(self, **more: Any) -> Any:
        return self.policy_class(
            self.observation_space, self.action_space, self.lr_schedule, **(self.policy_kwargs | more)
        )

    def _checked_engine(self) -> "Engine | None":
        """The compiled twins that apply to the model as it is now, or None if there are none."""
        if self._path is None or (self._engine is not None and self._engine.is_stale(self)):
            self._engine, self._path = acceleration.choose_path(self)
        return self._engine

    @staticmethod
    def _wrap_env(env: GymEnv, verbose: int = 0, monitor_wrapper: bool = True) -> VecEnv:
        wrapped = DQN._wrap_env(env_checks.usable_env(env, verbose), verbose, monitor_wrapper)  # type: ignore[arg-type]
        if wrapped is not env and type(wrapped) is DummyVecEnv:  # one that SB3 has just made, not the user's own
            return LeanVecEnv([lambda: wrapped.envs[0]])
        return wrapped

    def set_env(self, env: GymEnv, force_reset: bool = True) -> None:
        super().set_env(env, force_reset)
        self._record_env()

    def _record_env(self) -> None:
        # Not left until save(): by then the environment's processes may be closed, or stuck in a step.
        if self.env is not None:
            vars(self).update(describe_env(self.env))
            self._mirror = find_mirror(self.env, self.mirror) if self.mirror else None

    def _symmetry(self) -> Symmetry:
        if self._mirror is None:  # found once in each run
            self._mirror = find_mirror(self.env, self.mirror)  # type: ignore[arg-type]
        return self._mirror

    # Saving and loading

    def save(
        self, path: saving.File, exclude: Iterable[str] | None = None, include: Iterable[str] | None = None
    ) -> None:
        """Save the model as SB3 does. A kill or a full disk leaves the previous file whole."""
        self.format_version = saving.FORMAT_VERSION
        self.algorithm = saving.algorithm_name(type(self))
        if self._vec_normalize_env is not None:
            self.normalization = describe_normalization(self._vec_normalize_env)
        with saving.model_writer(path) as file:
            super().save(file, exclude, include)

    @classmethod
    def load(
        cls: type[SelfDoubleDQN],
        path: saving.File,
        env: GymEnv | None = None,
        device: th.device | str = "auto",
        custom_objects: dict[str, Any] | None = None,
        print_system_info: bool = False,
        force_reset: bool = True,
        **kwargs: Any,
    ) -> SelfDoubleDQN:
        """Load a model as SB3 does. The zip holds pickles, so load only what comes from people you trust.

        :raises ValueError: If the file is damaged, has a newer format, or holds a model of another algorithm or for
            other spaces, or if a keyword names no setting.
        """
        path = saving.path_to_read(path, ".zip")
        saved = saving.read_settings(path)
        if (subclass := saving.class_to_load(path, saved | (custom_objects or {}) | kwargs, cls)) is not cls:
            return subclass.load(path, env, device, custom_objects, print_system_info, force_reset, **kwargs)
        kwargs = saving.keywords_for_load(kwargs, saved, cls, replaced=custom_objects or {})
        if env is not None:
            env = cls._wrap_env(env, saved.get("verbose", 0))
            saving.check_env(path, saved, env, custom_objects)
        return super().load(path, env, device, custom_objects, print_system_info, force_reset, **kwargs)

    def save_replay_buffer(self, path: saving.File) -> None:
        """Save the replay buffer as SB3 does. A kill or a full disk leaves the previous file whole."""
        with saving.writer(path, ".pkl") as file:
            super().save_replay_buffer(file)

    def load_replay_buffer(self, path: saving.File, truncate_last_traj: bool = True) -> None:
        """Load a replay buffer as SB3 does. If it is damaged or does not fit, the model keeps the one it has."""
        path = saving.path_to_read(path, ".pkl")
        with buffers.replacing_buffer(self, path, truncate_last_traj):
            super().load_replay_buffer(path, truncate_last_traj)

    def _excluded_save_params(self) -> list[str]:
        of_this_process = ["_engine", "_path", "_mirror", "_unused_schedule", "_device_was_auto"]
        return [*super()._excluded_save_params(), *of_this_process, "_has_warned_of_restart", "_stopped_rollout"]
