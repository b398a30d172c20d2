"""``DoubleDQN``: first the learning rule, then the loop that collects experience, then acting, and then the set-up.

Your edits always take effect. While a method marked ``@twinned`` and all that it calls are unchanged, a compiled twin
runs in its place. For a debugger to stop there, set ``fused=False``. ``__init__.py`` explains our few other terms.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import compress
from typing import TYPE_CHECKING, Any, ClassVar, Literal, TypeVar, cast

import numpy as np
import torch as th
from stable_baselines3 import DQN
from stable_baselines3.common import type_aliases as sb3
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback, ReplayBufferSamples, Schedule
from stable_baselines3.common.utils import polyak_update
from stable_baselines3.common.vec_env import VecEnv

from sb3_banana.ddqn import (
    exploration,
    finite,
    logs,
    optimizing,
    persistence,
    policies,
    preparing,
    replay,
    settings,
    targets,
    translating,
)
from sb3_banana.ddqn.run import Run
from sb3_banana.ddqn.takeovers import Takeovers
from sb3_banana.ddqn.twins import TWINS
from sb3_banana.fused.definitions import twinned
from sb3_banana.fused.engine import Engine
from sb3_banana.fused.verdict import Learner
from sb3_banana.owners import forwarded
from sb3_banana.recipe import scaling
from sb3_banana.recipe.mirror import Symmetry, mirror_half
from sb3_banana.recipe.review import Reviews
from sb3_banana.recipe.team import Team
from sb3_banana.solving import SolveTracker
from sb3_banana.spaces import masks
from sb3_banana.spaces.memory import has_memory
from sb3_banana.spaces.observations import Fields, KnownMasks, MaskSource
from sb3_banana.storage import saving
from sb3_banana.storage.env_record import EnvRecord

Observation = np.ndarray | dict[str, np.ndarray]
Self = TypeVar("Self", bound="DoubleDQN")
# The target network lags by about 1 / tau updates. It plays once the run is this many times as long as that lag.
MATURE_TARGET = 20


@saving.with_copies
class DoubleDQN(DQN):
    """Double DQN (van Hasselt et al. 2016) in which a coin decides which network picks and which one values.

    It takes the arguments of SB3's ``DQN``, with the defaults of the Banana task, and those after the ``*`` in
    ``__init__``. docs/algorithms.md explains each of them, and ``settings.py`` says which values each may have.
    """

    # The learning rule

    @twinned
    def train(self, gradient_steps: int, batch_size: int = 100) -> None:
        self._prepare_updates()  # training mode, and the learning rate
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
        replay_data = self._reviews.tamed(replay_data)  # scaling=True clips a rare, huge reward
        return mirror_half(replay_data, self._mirror) if self._mirror else replay_data

    def _penalize_gaps(self, replay_data: ReplayBufferSamples) -> ReplayBufferSamples:
        """Advantage learning (Bellemare et al. 2016): lower each reward by a share of how much worse its action is."""
        with th.no_grad():
            gaps = targets.action_gaps(self.q_net_target(replay_data.observations), replay_data.actions)
        rewards = self._reviews.capped(replay_data.rewards, gaps)  # scaling=True limits a bad action's penalty
        return replay_data._replace(rewards=rewards - self.gap_penalty * gaps)

    def _loss(self, replay_data: ReplayBufferSamples, selector: th.nn.Module, evaluator: th.nn.Module) -> th.Tensor:
        """The batch's loss, when ``selector`` picks the next action and ``evaluator`` values it."""
        q_taken, td_targets = self._q_and_targets(replay_data, selector, evaluator)
        self._record_values(q_taken, td_targets)
        return targets.td_losses(q_taken, td_targets, self.loss, scaling.unit_of(self.q_net)).mean()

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
        scaling.unitless(loss, self.q_net).backward()
        if self.max_grad_norm is not None:
            th.nn.utils.clip_grad_norm_(self.q_net.parameters(), self.max_grad_norm)
        self.policy.optimizer.step()

    @twinned
    def _update_target(self) -> None:
        polyak_update(self.q_net.parameters(), self.q_net_target.parameters(), self.tau)
        polyak_update(self.batch_norm_stats, self.batch_norm_stats_target, 1.0)

    # The loop

    def learn(
        self: Self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int = 4,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """Take turns between collecting experience and training on it."""
        tb_log_name = tb_log_name or type(self).__name__
        with preparing.running(self, callback, total_timesteps, progress_bar) as callback:
            total_timesteps, callback = self._setup_learn(
                total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar
            )
            callback.on_training_start(locals(), globals())
            while self.num_timesteps < total_timesteps:
                learning_starts = self.learning_starts - self._run.earlier_steps
                rollout = self.collect_rollouts(
                    self.env, callback, self.train_freq, self.replay_buffer, None, learning_starts, log_interval
                )
                if not rollout.continue_training:
                    break
                if self.lifetime_steps > self.learning_starts:
                    updates = self._run.updates_for(rollout.episode_timesteps, self.gradient_steps, self.replay_ratio)
                    if updates:
                        self._team.train(self, updates)  # calls train(), also for any rivals in a race
            callback.on_training_end()
        return self

    def collect_rollouts(
        self,
        env: VecEnv,
        callback: BaseCallback,
        train_freq: sb3.TrainFreq,
        replay_buffer: ReplayBuffer,
        action_noise: Any = None,
        learning_starts: int = 0,
        log_interval: int | None = None,
    ) -> sb3.RolloutReturn:
        """Step the environments until an update is due. Callbacks read the local variables, under SB3's names."""
        run, check_finite = self._run, finite.StepCheck(self._vec_normalize_env).check
        self.policy.set_training_mode(False)
        callback.on_rollout_start()
        self._engine.refresh_for_acting()
        continue_training, is_watched = True, not preparing.is_placeholder(callback)
        while continue_training and not run.is_update_due(train_freq, self.num_timesteps):
            # 1. Choose an action for each environment. Meanwhile, predict() uses the online network.
            self._is_exploring = True
            actions, buffer_actions = self._sample_action(learning_starts, action_noise, env.num_envs)
            self._is_exploring = False
            if self.uses_masks:
                masks.check_actions(self._last_obs, buffer_actions, self._actions.joint.n, self.num_timesteps)

            # 2. Step the environments. One whose episode ends is reset, and leaves its last observation in its info.
            new_obs, rewards, dones, infos = env.step(actions)
            is_over = dones.tolist()
            ended = list(compress(infos, is_over)) if True in is_over else []
            check_finite(self.num_timesteps + env.num_envs, new_obs, rewards, ended)
            self.num_timesteps += env.num_envs
            if self.uses_masks:
                preparing.check_masks(self, new_obs, ended)

            # 3. Tell the callbacks. If one asks to stop, this step is still finished, so that nothing is lost.
            if is_watched:
                num_collected_steps, num_collected_episodes = run.steps + 1, run.episodes
                self.logger.record("rollout/exploration_rate", self._epsilon.value)
                callback.update_locals(locals())
                continue_training = callback.on_step()

            # 4. Store the transition. What follows a random action says nothing of the greedy policy's return.
            self._update_info_buffer(infos, dones)
            if self.cut_returns and self._random_actions.strayed:
                replay.end_returns(replay_buffer, self._random_actions.strayed)
            self._store_transition(replay_buffer, buffer_actions, new_obs, rewards, dones, infos)

            # 5. Move the clocks: epsilon, the learning rate and any timed target update.
            run.steps, run.episodes = run.steps + 1, run.episodes + len(ended)
            self._epsilon.decay_per_episode(is_over)
            if self._team.siblings or self._team.turns:
                self._team.count_step(self, rewards, is_over)
            self._current_progress_remaining = max(1.0 - self.num_timesteps / self._total_timesteps, 0.0)
            self._on_step()

            # 6. Count the episodes that have ended.
            if ended:
                self._random_actions.end_episodes(is_over)
                if logs.count_episodes(self, ended, log_interval) and self.stop_when_solved:
                    callback.on_rollout_end()
                    continue_training = False

        rollout = sb3.RolloutReturn(run.steps * env.num_envs, run.episodes, continue_training)
        if continue_training:  # after a stop there is no update, and a continued run goes on with this rollout
            run.start_rollout()
            callback.on_rollout_end()
            self._follow_settings()
        return rollout

    def _sample_action(self, learning_starts: int, action_noise: Any = None, n_envs: int = 1) -> tuple[Any, Any]:
        if self.num_timesteps < learning_starts:
            actions = self._actions.for_env(self._explore(np.zeros(n_envs, np.int64), self._last_obs, epsilon=None))
        else:
            actions, _ = self.predict(self._last_obs, deterministic=False)  # type: ignore[arg-type]
        return actions, self._actions.to_joint(actions)

    def _store_transition(
        self, replay_buffer: ReplayBuffer, buffer_action: Any, new_obs: Any, reward: Any, dones: Any, infos: Any
    ) -> None:
        replay.store(self, super()._store_transition, replay_buffer, buffer_action, new_obs, reward, dones, infos)

    def _on_step(self) -> None:
        """In place of SB3's, which would always move the target network on a clock of its own."""
        if self._epsilon.users_schedule is not None or self._epsilon.settings.decay is None:
            self._epsilon.follow_schedule(self.lifetime_steps, self._run.length, self._current_progress_remaining)
        self._n_calls += 1
        interval = self.target_update_interval
        if interval is not None and self._n_calls % max(interval // self.n_envs, 1) == 0:
            self._team.for_each(self, self._update_target)

    # Acting

    def predict(
        self,
        observation: Observation,
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
        action_masks: np.ndarray | None = None,
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...] | None]:
        """The greedy action or, unless ``deterministic``, an epsilon-greedy one with a coin for each observation.

        :param action_masks: A flag for each legal action, for a model that was trained with masks.
        """
        if observation is not self._last_obs or action_masks is not None:
            observation = translating.for_network(self, observation, state, episode_start, action_masks)
        network = self.q_net if self._is_exploring else self.playing_net
        if deterministic:
            with policies.playing_with(self.policy, network):
                actions, state = self.policy.predict(observation, state, episode_start, deterministic=True)
            return translating.for_task(self, actions, observation, state)
        if self._is_exploring and self._team.turns:
            actions = self._team.greedy_actions(self, observation)
        else:
            actions = self._greedy_actions(observation, network, noise=True)
        return translating.for_task(self, self._explore(actions, observation, self._epsilon.value), observation, state)

    @twinned
    def _greedy_actions(self, observation: Observation, network: Any, noise: bool) -> np.ndarray:
        """:param noise: Whether a noisy network draws its noise."""
        with policies.playing_with(self.policy, network):
            return self.policy.predict(observation, deterministic=not noise)[0]

    def _explore(self, actions: np.ndarray, observation: Any, epsilon: float | None) -> np.ndarray:
        """Only the model's own environments hold a random action, since only their episodes are known."""
        legal = masks.legal_actions(observation, self._actions.joint.n) if self.uses_masks else None
        if not self._is_exploring:
            return exploration.RandomActions().explore(actions, epsilon, self._random_action, legal)
        own = self._team.epsilons(self._epsilon.value) if self._team.turns else ()
        return self._random_actions.explore(actions, epsilon, self._random_action, legal, self.exploration_hold, own)

    def _random_action(self, legal: np.ndarray | None = None) -> int:
        return exploration.random_action(self._actions.seeded(), self.exploration_weights, legal)

    @property
    def playing_net(self) -> Any:
        """The network that ``predict`` plays with."""
        is_average = self.target_update_interval is None and self._n_updates * self.tau >= MATURE_TARGET
        plays_target = is_average if self.predict_with == "auto" else self.predict_with == "target"
        return self.q_net_target if plays_target else self.q_net

    def restart_exploration(self) -> None:
        """Put epsilon back to ``exploration_initial_eps``, from where it falls as it did the first time."""
        self._follow_settings()
        self._epsilon.restart(self.lifetime_steps)

    # Setting up

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = DQN.policy_aliases | policies.ALIASES
    _twins, _rules = TWINS, settings.RULES
    _review: Any = None  # what else to fit to the replay buffer now and then, beside any scales
    env: Any
    train_freq: Any
    replay_buffer: ReplayBuffer
    action_space: Any
    exploration_rate, solved_episode = forwarded("_epsilon", "value"), forwarded("_solving", "episode")
    exploration_schedule = forwarded("_epsilon", "schedule")  # one that you assign here sets epsilon
    episode_scores = forwarded("_run", "scores")
    # How to rebuild the environment. These are saved, so a model that is loaded without one keeps them.
    env_id, env_kwargs = forwarded("env_record", "env_id"), forwarded("env_record", "env_kwargs")
    env_wrapper, frame_stack = forwarded("env_record", "env_wrapper"), forwarded("env_record", "frame_stack")
    normalization = forwarded("env_record", "normalization")
    algorithm_class: str | None = None  # the user's subclass that was saved, as "module.Class"
    observation_fields: Fields | None = None  # how ReadableObservation has rearranged the observations, if it has
    known_masks: KnownMasks | None = None  # for a Discrete observation: the mask of each state that it has visited
    imported = uses_masks = False  # whether the first weights were trained elsewhere, and whether it obeys masks
    progress: Callable[[int], BaseCallback | None] | None = None  # makes a progress bar for a number of steps

    def __init__(
        self,
        policy: str | type[BasePolicy],
        env: GymEnv | str | None,
        learning_rate: float | Schedule = 5e-4,
        buffer_size: int = 100_000,
        learning_starts: int = 64,
        batch_size: int = 64,
        tau: float | Literal["auto"] = "auto",
        gamma: float | Literal["auto"] = 0.99,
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
        target_rule: targets.TargetRule = "randomized",
        detach_target: bool = True,
        loss: targets.Loss = "mse",
        gap_penalty: float = 0.0,
        cut_returns: bool = True,
        replay_ratio: float | None = None,
        learning_rate_halved_at: int | None = None,
        weight_decay: float | Literal["auto"] = 0.0,
        exploration_decay: float | Literal["auto"] | None = "auto",
        exploration_steps: int | None = None,
        exploration_weights: Sequence[float] | None = None,
        exploration_hold: int = 1,
        novelty: bool = False,
        scaling: bool = False,
        planes: bool = False,
        mirror: bool | Sequence[Sequence[int]] = False,
        mask_source: MaskSource | None = "observation",
        memory: bool = False,
        predict_with: Literal["auto", "online", "target"] = "auto",
        stop_when_solved: bool = False,
        fused: bool = True,
    ) -> None:
        given = dict(locals())
        # Each part of the model's state lives in a small object of its own.
        self._settings, self._takeovers = settings.SettingsWatch(self._rules.names), Takeovers()
        self._epsilon, self._random_actions = exploration.Epsilon(), exploration.RandomActions()
        self._run, self._solving, self._reviews, self._team = Run(), SolveTracker(), Reviews(), Team()
        self.env_record, self.known_masks = EnvRecord(), {}
        self._engine = Engine(cast(Learner, self), self._twins, warns_of_gpu=device == "auto")
        self._network_settings: settings.Settings = {}
        self._mirror: Symmetry | None = None
        self._is_exploring = False  # True while the rollout loop chooses its actions

        task = translating.task_for(env, verbose, settings.mask_source("mask_source", mask_source), memory)
        policy = policies.policy_for(policy, getattr(task, "observation_space", None))
        of_sb3 = {name: given[name] for name in settings.OF_SB3}
        with translating.shown_as_discrete(self, task, verbose) as task:
            super().__init__(policy, task, **of_sb3, _init_setup_model=False)
        # Each setting is a plain attribute: self.tau, self.target_rule and so on.
        vars(self).update({name: given[name] for name in settings.CHECKS})
        if policy in policies.PLAIN:
            self.policy_kwargs = {"net_arch": [100, 100], **self.policy_kwargs}
        if _init_setup_model:
            self._setup_model()

    @property
    def lifetime_steps(self) -> int:
        """All the environment steps that the model has taken. Unlike ``num_timesteps``, it never goes back to 0."""
        return self._run.earlier_steps + self.num_timesteps

    # These are functions of the model, in the file for their job. A subclass may override them as any other method.
    _setup_model, _follow_settings = preparing.build, preparing.follow_settings
    _prepare_updates, _update_learning_rate = preparing.prepare_updates, optimizing.update_learning_rate
    _apply_weight_decay, _wrap_env = optimizing.apply_weight_decay, staticmethod(preparing.wrap_env)
    _record_values, _record_updates, _log = logs.record_values, logs.record_updates, logs.say
    _make_policy, as_seen = preparing.make_policy, translating.as_seen
    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...  # the settings
        def __setattr__(self, name: str, value: Any) -> None: ...

    def _setup_learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        reset_num_timesteps: bool = True,
        *args: Any,
        **kwargs: Any,
    ) -> tuple[int, BaseCallback]:
        total_timesteps = preparing.begin_run(self, total_timesteps, reset_num_timesteps)
        check_finite = finite.StepCheck(self._vec_normalize_env).check
        ready = super()._setup_learn(total_timesteps, callback, reset_num_timesteps, *args, **kwargs)
        check_finite(self.num_timesteps, self._last_obs)
        preparing.check_masks(self, self._last_obs, [])
        return ready

    def set_env(self, env: GymEnv, force_reset: bool = True) -> None:
        source = self.mask_source if self.uses_masks else None
        super().set_env(translating.task_for(env, self.verbose, source, self._memory is not None), force_reset)
        preparing.adopt_env(self)

    def set_parameters(self, *args: Any, **kwargs: Any) -> None:
        super().set_parameters(*args, **kwargs)
        self._team.note_new_weights()

    def prefers_cpu(self) -> bool:
        """Whether this model would learn faster on the CPU, where compiled code would compute its loss."""
        return self._engine.would_fuse_the_loss()

    def _check_finite(self, loss: float) -> float:
        return finite.check_loss(loss, self.num_timesteps)

    def dump_logs(self) -> None:
        self.logger.record("rollout/exploration_rate", self.exploration_rate)
        if self.solved_episode is not None:
            self.logger.record("rollout/solved_episode", self.solved_episode)
        super().dump_logs()

    # Saving and loading. A kill or a full disk leaves the previous file whole.

    def save(
        self, path: saving.File, exclude: Iterable[str] | None = None, include: Iterable[str] | None = None
    ) -> None:
        with saving.model_writer(path) as file:
            super(DoubleDQN, persistence.flattened(self, exclude, include)).save(file, exclude, include)

    @classmethod
    def load(
        cls: type[Self],
        path: saving.File,
        env: GymEnv | None = None,
        device: th.device | str = "auto",
        custom_objects: dict[str, Any] | None = None,
        print_system_info: bool = False,
        force_reset: bool = True,
        **kwargs: Any,
    ) -> Self:
        """Load a model as SB3 does. The zip holds pickles, so load only what comes from people you trust."""
        plan = saving.plan_load(cls, path, custom_objects, kwargs)
        if plan.cls is not cls:
            return plan.cls.load(path, env, device, custom_objects, print_system_info, force_reset, **kwargs)
        if env is not None:
            task = translating.task_for(env, plan.verbose, plan.mask_source, has_memory(plan.spaces[0]))
            plan.check_env(env := cls._wrap_env(task, plan.verbose))
        return super().load(
            plan.path, env, device, plan.custom_objects, print_system_info, force_reset, **plan.keywords
        )

    def save_replay_buffer(self, path: saving.File) -> None:
        with saving.writer(path, ".pkl") as file:
            super().save_replay_buffer(file)

    def load_replay_buffer(self, path: saving.File, truncate_last_traj: bool = True) -> None:
        """If the file is damaged or does not fit, the model keeps the buffer that it has."""
        persistence.load_replay_buffer(self, super().load_replay_buffer, path, truncate_last_traj)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), *persistence.unsaved_attributes(self)]
