"""``DoubleDQN``. ``train`` and the six methods below it are the learning rule, and ``collect_rollouts`` is the loop.

Compiled twins stand in for the methods marked ``@twinned``, but only while this code and all that it calls are
unchanged. So edit freely: what you write is what runs.
"""

import pickle
import warnings
from collections.abc import Iterable, Sequence
from contextlib import nullcontext, suppress
from copy import copy
from itertools import compress
from typing import Any, ClassVar, Literal, TypeVar, cast

import numpy as np
import torch as th
from gymnasium import spaces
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
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, unwrap_vec_normalize
from stable_baselines3.dqn import policies as dqn
from stable_baselines3.dqn.policies import DQNPolicy, QNetwork
from stable_baselines3.her import HerReplayBuffer

from sb3_banana.checks import refuse
from sb3_banana.ddqn import buffers, exploration, finite, settings, targets
from sb3_banana.ddqn.duties import OWN_LOOP, Duties, is_ours
from sb3_banana.ddqn.exploration import SB3_EXPLORATION_FRACTION, Epsilon, EpsilonSettings, RandomActions
from sb3_banana.ddqn.policies import MlpPolicy, MultiInputPolicy, equip, playing_with, policy_for
from sb3_banana.ddqn.replay import add_mid_episode, end_episodes
from sb3_banana.ddqn.review import Review
from sb3_banana.ddqn.run import MOST_REFILL_STEPS, Run, refill_steps
from sb3_banana.ddqn.targets import Loss, TargetRule
from sb3_banana.ddqn.twins import TWINS
from sb3_banana.fused.definitions import twinned
from sb3_banana.fused.engine import Engine
from sb3_banana.fused.verdict import Learner
from sb3_banana.owners import Owner, forwarded
from sb3_banana.recipe import scaling
from sb3_banana.recipe.decay import Decay, WeightDecay
from sb3_banana.recipe.mirror import Symmetry, find_mirror, mirror_half
from sb3_banana.solving import WINDOW, SolveTracker
from sb3_banana.spaces import env_checks, masks
from sb3_banana.spaces.observations import Fields, MaskSource, as_model_sees, readable
from sb3_banana.spaces.vec_env import LeanVecEnv
from sb3_banana.storage import saving
from sb3_banana.storage.env_record import EnvRecord
from sb3_banana.storage.vector import env_attribute

Observation = np.ndarray | dict[str, np.ndarray]
SelfDoubleDQN = TypeVar("SelfDoubleDQN", bound="DoubleDQN")
# The target network plays once it has moved this many times 1 / tau, so that its lag is a small part of the run.
MATURE_TARGET = 20
SB3_STORE = DQN._store_transition  # as it is before any patch


class DoubleDQN(DQN):
    """Double DQN (van Hasselt et al. 2016) in which a coin decides which network picks and which one values.

    The arguments are those of SB3's ``DQN``, with the defaults of the Banana task. These differ or are new:

    :param policy: ``"auto"`` chooses the one that fits the observations.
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
        is a slow average of the online one and scores more steadily. ``"auto"`` takes the target network once it has
        had 20 / tau soft updates. Training always explores with the online one.
    :param exploration_hold: Hold a random action for a random number of steps, mostly few, and at most this many.
    :param weight_decay: As in ``AdamW``. ``"adaptive"`` raises it while the network is learning noise by heart.
    :param scaling: Fit the network to the size of the task's observations and rewards. Q-values keep the task's units.
    :param mask_source: Where the legal actions are found. ``"observation"``: under the key ``action_mask`` of a Dict,
        if there is one. ``"auto"``: there, or else by the env's ``action_masks()``. ``"info"``: in
        ``info["action_mask"]``. ``None``: all actions are legal.
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        **DQN.policy_aliases,
        "MlpPolicy": MlpPolicy,
        "MultiInputPolicy": MultiInputPolicy,
    }
    _twins = TWINS
    _setting_names = (*settings.CHECKS,)
    replay_buffer: ReplayBuffer
    action_space: spaces.Discrete
    # SB3 types these as plain numbers. Here they may also be None or "auto".
    tau: Any
    target_update_interval: Any
    exploration_fraction: Any
    max_grad_norm: Any

    exploration_rate = forwarded("_epsilon", "value")
    solved_episode = forwarded("_solving", "episode")
    # How to rebuild the environment. These are saved, so a model that is loaded without one keeps them.
    env_id = forwarded("env_record", "env_id")
    env_kwargs = forwarded("env_record", "env_kwargs")
    env_wrapper = forwarded("env_record", "env_wrapper")
    frame_stack = forwarded("env_record", "frame_stack")
    normalization = forwarded("env_record", "normalization")
    algorithm_class: str | None = None  # the user's subclass that was saved, as "module.Class"
    observation_fields: Fields | None = None  # how ReadableObservation has rearranged the observations, if it has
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
        predict_with: Literal["auto", "online", "target"] = "auto",
        gap_penalty: float = 0.0,
        exploration_hold: int = 1,
        weight_decay: Decay = 0.0,
        scaling: bool = False,
        mask_source: MaskSource | None = "observation",
    ) -> None:
        # The owners of the model's state.
        self._settings = settings.SettingsWatch(self._setting_names)
        self._epsilon = Epsilon()
        self._random_actions = RandomActions()
        self._decay = WeightDecay()
        self._duties = Duties()
        self._run = Run()
        self._solving = SolveTracker()
        self.env_record = EnvRecord()
        self._engine = Engine(cast(Learner, self), self._twins, warns_of_gpu=device == "auto")

        task = readable(env_checks.usable_env(env, verbose), settings.mask_source("mask_source", mask_source))
        policy = policy_for(policy, getattr(task, "observation_space", None))
        super().__init__(
            policy,
            task,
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
        self.exploration_hold = exploration_hold
        self.weight_decay = weight_decay
        self.scaling = scaling
        self.mask_source = mask_source
        if policy in ("MlpPolicy", "MultiInputPolicy", DQNPolicy, dqn.MultiInputPolicy, MlpPolicy, MultiInputPolicy):
            self.policy_kwargs = {"net_arch": [100, 100], **self.policy_kwargs}
        self._network_settings: settings.Settings = {}
        self._mirror: Symmetry | None = None
        self._is_exploring = False  # True while the rollout loop chooses its actions
        if _init_setup_model:
            self._setup_model()

    @twinned
    def train(self, gradient_steps: int, batch_size: int = 100) -> None:
        self._review_when_due()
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
        self._duties.done("_sample")
        replay_data = self.replay_buffer.sample(batch_size, env=self._vec_normalize_env)
        return mirror_half(replay_data, self._mirror) if self._mirror else replay_data

    def _penalize_gaps(self, replay_data: ReplayBufferSamples) -> ReplayBufferSamples:
        self._duties.done("_penalize_gaps")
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
        scaling.unitless(loss, self.q_net).backward()
        if self.max_grad_norm is not None:
            th.nn.utils.clip_grad_norm_(self.q_net.parameters(), self.max_grad_norm)
        self.policy.optimizer.step()

    @twinned
    def _update_target(self) -> None:
        self._duties.done("_update_target")
        polyak_update(self.q_net.parameters(), self.q_net_target.parameters(), self.tau)
        polyak_update(self.batch_norm_stats, self.batch_norm_stats_target, 1.0)

    # Now and then, a look at the replay buffer tunes the model to its task.

    def _review_when_due(self) -> None:
        if not (self._needs_reviews() and self._run.is_review_due(self.num_timesteps + self._n_updates)):
            return
        self.policy.set_training_mode(False)
        random_state = np.random.get_state()
        with th.no_grad():
            self._review(Review(self.replay_buffer, self._vec_normalize_env, self.gamma, self.gap_penalty))
        np.random.set_state(random_state)  # a review that changes nothing leaves the run as it was

    def _needs_reviews(self) -> bool:
        return self.scaling or self.weight_decay == "adaptive"

    def _review(self, review: Review) -> None:
        if self.scaling:
            layers = [*self._output_layers(self.q_net), *self._output_layers(self.q_net_target)]
            scaling.fit_scales(
                [self.q_net, self.q_net_target], layers, review.observations(self._mirror), review.rewards()
            )
        if self.weight_decay == "adaptive":
            n_stored = self.replay_buffer.size() * self.n_envs
            self._decay.adapt(*review.td_errors(self.q_net, self.q_net_target), n_stored, self.policy.optimizer)
            self.logger.record("train/weight_decay", self._decay.rate)

    def _output_layers(self, network: Any) -> list[th.nn.Module]:
        return [network.q_net[-1]] if isinstance(getattr(network, "q_net", None), th.nn.Sequential) else []

    # Collecting experience. SB3's learn() takes turns between collect_rollouts() and train().

    def collect_rollouts(
        self,
        env: VecEnv,
        callback: BaseCallback,
        train_freq: TrainFreq,
        replay_buffer: ReplayBuffer,
        action_noise: ActionNoise | None = None,
        learning_starts: int = 0,
        log_interval: int | None = None,
    ) -> RolloutReturn:
        """Step the environments until an update is due. Callbacks read the local variables, under SB3's names."""
        run, check_finite = self._run, finite.StepCheck(self._vec_normalize_env)
        self._duties.uses_our_loop = True
        self.policy.set_training_mode(False)
        callback.on_rollout_start()
        self._engine.refresh_for_acting()
        continue_training = True
        while continue_training and not run.is_update_due(train_freq, self.num_timesteps):
            # 1. Choose an action for each environment. Meanwhile, predict() uses the online network.
            self._is_exploring = True
            actions, buffer_actions = self._sample_action(learning_starts, action_noise, env.num_envs)
            self._is_exploring = False
            if self.uses_masks:
                masks.check_actions(self._last_obs, buffer_actions, self.action_space.n, self.num_timesteps)

            # 2. Step the environments. One whose episode ends is reset, and leaves its last observation in its info.
            new_obs, rewards, dones, infos = env.step(actions)
            is_over = dones.tolist()
            ended = list(compress(infos, is_over))
            check_finite(self.num_timesteps + env.num_envs, new_obs, rewards, ended)
            self.num_timesteps += env.num_envs
            if self.uses_masks:
                masks.check_step(new_obs, ended, self.action_space.n, self.num_timesteps)

            # 3. Tell the callbacks. If one asks to stop, this step is still finished, so that nothing is lost.
            num_collected_steps, num_collected_episodes = run.steps + 1, run.episodes
            callback.update_locals(locals())
            continue_training = callback.on_step()

            # 4. Store the transition, and move the clocks: epsilon, the learning rate and any timed target update.
            self._update_info_buffer(infos, dones)
            self._store_transition(replay_buffer, buffer_actions, new_obs, rewards, dones, infos)
            run.count_step(len(ended))
            self._epsilon.decay_per_episode(is_over)
            if ended:
                self._random_actions.end_episodes(is_over)
            self._update_current_progress_remaining(self.num_timesteps, self._total_timesteps)
            self._on_step()

            # 5. Count the episodes that have ended.
            if ended and self._count_episodes(ended, log_interval) and self.stop_when_solved:
                callback.on_rollout_end()
                continue_training = False

        rollout = RolloutReturn(run.steps * env.num_envs, run.episodes, continue_training)
        if continue_training:  # after a stop there is no update, and a continued run goes on with this rollout
            run.start_rollout()
            callback.on_rollout_end()
            self._follow_settings()
            if self.num_timesteps > learning_starts:  # train() comes next, and may be the user's own
                self._review_when_due()
                self._duties.check(self.q_net, self.q_net_target)
        return rollout

    def _sample_action(
        self, learning_starts: int, action_noise: ActionNoise | None = None, n_envs: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        if self.num_timesteps < learning_starts:
            actions = self._explore(np.zeros(n_envs, np.int64), self._last_obs, epsilon=None)
        else:
            actions, _ = self.predict(self._last_obs, deterministic=False)  # type: ignore[arg-type]
        return actions, actions

    def _store_transition(
        self,
        replay_buffer: ReplayBuffer,
        buffer_action: np.ndarray,
        new_obs: Any,
        reward: np.ndarray,
        dones: np.ndarray,
        infos: list[dict[str, Any]],
    ) -> None:
        if not getattr(replay_buffer, "handle_timeout_termination", True):  # add() would leave an old flag in the row
            replay_buffer.timeouts[replay_buffer.pos] = 0
        store: Any = super()._store_transition
        if True in dones.tolist() or self._vec_normalize_env is not None or store.__func__ is not SB3_STORE:
            store(replay_buffer, buffer_action, new_obs, reward, dones, infos)
        else:  # there is no last or raw observation to put in, so SB3's slow copy can be spared
            self._last_original_obs, self._last_obs = self._last_obs, new_obs
            add_mid_episode(replay_buffer, self._last_original_obs, new_obs, buffer_action, reward, dones, infos)

    def _on_step(self) -> None:
        """In place of SB3's, which would always move the target network on a clock of its own."""
        if not self._duties.uses_our_loop and (self.exploration_decay or self.exploration_hold > 1):
            raise ValueError(OWN_LOOP)
        self._epsilon.follow_schedule(self.num_timesteps, self._run.length, self._current_progress_remaining)
        self.logger.record("rollout/exploration_rate", self._epsilon.value)
        self._n_calls += 1
        interval = self.target_update_interval
        if interval is not None and self._n_calls % max(interval // self.n_envs, 1) == 0:
            self._update_target()

    def _count_episodes(self, infos: list[dict[str, Any]], log_interval: int | None) -> bool:
        """Count and log the episodes that have ended with these infos. True if one of them has solved the task."""
        has_solved = False
        for info in infos:
            self._episode_num += 1
            if "episode" in info and self._solving.add(float(info["episode"]["r"]), self._episode_num):
                has_solved, mean = True, np.mean(self._solving.recent_scores)
                self._log(f"Solved at episode {self._episode_num}: the mean of the last {WINDOW} scores is {mean:.2f}")
            if log_interval is not None and self._episode_num % log_interval == 0:
                self.dump_logs()
        return has_solved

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
            observation = self.as_seen(observation, action_masks)
        if self._is_exploring and not deterministic:
            actions = self._greedy_actions(observation)
        else:
            with playing_with(self.policy, self.q_net if self._is_exploring else self.playing_net):
                if deterministic:
                    return self.policy.predict(observation, state, episode_start, deterministic=True)
                actions = self._greedy_actions(observation)
        return self._explore(actions, observation, self._epsilon.value), state

    def as_seen(self, observation: Any, action_masks: np.ndarray | None = None) -> Any:
        """An observation as the task gives it, in the form that the policy takes."""
        return as_model_sees(
            observation, action_masks, self.observation_space, self.observation_fields, self.uses_masks
        )

    @twinned
    def _greedy_actions(self, observation: Observation) -> np.ndarray:
        """The greedy actions, before epsilon-greedy exploration is applied. Noisy networks draw their noise here."""
        return self.policy.predict(observation, deterministic=False)[0]

    def _explore(self, actions: np.ndarray, observation: Any, epsilon: float | None) -> np.ndarray:
        """Only the model's own environments hold a random action, since only their episodes are known."""
        legal = masks.legal_actions(observation, self.action_space.n) if self.uses_masks else None
        if self._is_exploring:
            return self._random_actions.explore(actions, epsilon, self._random_action, legal, self.exploration_hold)
        return RandomActions().explore(actions, epsilon, self._random_action, legal)

    def _random_action(self, legal: np.ndarray | None = None) -> int:
        return exploration.random_action(self.action_space, self.exploration_weights, legal)

    @property
    def playing_net(self) -> QNetwork:
        """The network that ``predict`` plays with."""
        is_average = self.target_update_interval is None and self._n_updates * self.tau >= MATURE_TARGET
        plays_target = is_average if self.predict_with == "auto" else self.predict_with == "target"
        return self.q_net_target if plays_target else self.q_net

    def restart_exploration(self) -> None:
        """Put epsilon back to ``exploration_initial_eps``, from where it falls as it did the first time."""
        self._follow_settings()
        self._epsilon.restart(self.num_timesteps)

    @property
    def exploration_schedule(self) -> Schedule:
        """SB3's linear schedule. One that you assign here sets epsilon, whatever the settings say."""
        start, floor, _, fraction = self._epsilon.settings
        return self._epsilon.users_schedule or LinearSchedule(start, floor, fraction)

    @exploration_schedule.setter
    def exploration_schedule(self, schedule: Schedule) -> None:
        self._epsilon.users_schedule = schedule

    # Starting and continuing a run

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
        self._ensure_buffer()
        try:
            with self._engine.running(cast(Learner, self), has_callbacks=callback is not None):
                return super().learn(total_timesteps, callback, log_interval, name, reset_num_timesteps, progress_bar)
        except finite.NotFiniteError:
            self._last_obs = None  # so that the next call starts a new episode
            raise
        finally:
            self._is_exploring = False

    def _setup_learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        reset_num_timesteps: bool = True,
        tb_log_name: str = "run",
        progress_bar: bool = False,
    ) -> tuple[int, BaseCallback]:
        self._follow_settings()
        self._adopt_env()
        facts = env_checks.check_for_learning(self.env, self.stop_when_solved)
        if facts.backend is not None:
            self._log(f"Back end: {facts.backend}")
        if reset_num_timesteps or self._last_obs is None:  # SB3 is about to reset the environment
            end_episodes(self.replay_buffer)
            self._random_actions = RandomActions()
        if reset_num_timesteps or self.num_timesteps == 0:
            self._run.begin(total_timesteps)
            self._solving = SolveTracker()
        self._solving.threshold = facts.reward_threshold
        self._epsilon.begin_run(is_new_model=self.num_timesteps == 0, resets_steps=reset_num_timesteps)
        self._decay.follow(self.weight_decay, self.policy.optimizer)
        self._duties = Duties({name: why for name, why in self._duties_of_train().items() if is_ours(self, name)})

        experience = MOST_REFILL_STEPS if self.imported else self.num_timesteps
        if refill := refill_steps(self.replay_buffer, experience, total_timesteps, self.learning_starts):
            self._log(f"Refilling the replay buffer for {refill:,} steps before learning goes on")
        check_finite = finite.StepCheck(self._vec_normalize_env)
        ready = super()._setup_learn(total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar)
        check_finite(self.num_timesteps, self._last_obs)
        if self.uses_masks:
            masks.check_step(self._last_obs, [], self.action_space.n, self.num_timesteps)
        self._run.refilled_at = self.num_timesteps + refill
        return ready

    def _duties_of_train(self) -> dict[str, str]:
        """The methods that a ``train`` has to call, each with the setting that depends on it."""
        duties = {"_sample": self.mirror and "mirror", "_penalize_gaps": self.gap_penalty and "gap_penalty"}
        duties["_update_target"] = self.target_update_interval is None and "tau, with no target_update_interval,"
        return {method: setting for method, setting in duties.items() if setting}

    # Logging

    def _check_finite(self, loss: float) -> float:
        return finite.check_loss(loss, self.num_timesteps)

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
        for owner in self._saved_owners():
            owner.restore(vars(self))
        self.env_record.restore(vars(self))
        self._follow_settings()
        self._setup_lr_schedule()
        self.uses_masks = self.mask_source is not None and masks.has_mask(self.observation_space, self.action_space)
        self._adopt_env()
        self.set_random_seed(self.seed)
        # A saved model may have been loaded only to play, so for it a buffer that is too large is no error yet.
        with suppress(buffers.BufferTooLargeError) if hasattr(self, "format_version") else nullcontext():
            self._ensure_buffer()
        self.policy = self._make_policy().to(self.device)
        self._create_aliases()
        equip(self.policy, self.scaling, self.uses_masks)
        self.batch_norm_stats = get_parameters_by_name(self.q_net, ["running_"])
        self.batch_norm_stats_target = get_parameters_by_name(self.q_net_target, ["running_"])

    def _make_policy(self, **more: Any) -> Any:
        return self.policy_class(
            self.observation_space, self.action_space, self.lr_schedule, **(self.policy_kwargs | more)
        )

    def _checked_settings(self, given: settings.Settings) -> settings.Settings:
        checked = settings.checked(given, int(self.action_space.n), bool(self.num_timesteps or self.imported))
        for name, built in self._network_settings.items():
            if checked[name] != built:
                refuse(name, checked[name], f"{built}, which the saved network was built for")
        self._network_settings = {name: checked[name] for name in self._shaping_settings(checked)}
        return checked

    def _shaping_settings(self, checked: settings.Settings) -> list[str]:
        """Those that the networks are built for, and which cannot change afterward."""
        return ["scaling", "mask_source"]

    def _follow_settings(self) -> None:
        """If a setting has been assigned, check it, and pass it on to the parts that keep a copy of it."""
        if not self._settings.has_news(values := self._settings.read(self)):
            return
        is_first_check = not self._settings.checked
        changed = self._settings.check(values, self._checked_settings)
        vars(self).update(self._settings.checked)
        fraction = SB3_EXPLORATION_FRACTION if self.exploration_fraction is None else self.exploration_fraction
        self._epsilon.follow(
            EpsilonSettings(self.exploration_initial_eps, self.exploration_final_eps, self.exploration_decay, fraction),
            self.num_timesteps,
            may_restart="exploration_initial_eps" not in self._settings.automatic,
        )
        if is_first_check:  # the other parts have yet to be made
            return
        if "weight_decay" in changed:
            self._decay.follow(self.weight_decay, self.policy.optimizer)
        if "learning_rate" in changed:
            self._setup_lr_schedule()
        if "mirror" in changed:
            self._adopt_env()
        if changed.keys() & {"gamma", "n_steps"} and self.replay_buffer is not None:
            self.replay_buffer_kwargs = {
                name: changed.get(name, old) for name, old in self.replay_buffer_kwargs.items()
            }
            buffers.set_returns(self.replay_buffer, self._buffer_spec())

    def _buffer_spec(self) -> buffers.BufferSpec:
        return buffers.BufferSpec._make(getattr(self, name) for name in buffers.BufferSpec._fields)

    def _ensure_buffer(self) -> None:
        if self.replay_buffer is None:
            self.replay_buffer = buffers.make_buffer(self._buffer_spec())

    def prefers_cpu(self) -> bool:
        """Whether this model would learn faster on the CPU, where compiled code would compute its loss."""
        return self._engine.would_fuse_the_loss()

    @staticmethod
    def _wrap_env(env: GymEnv, verbose: int = 0, monitor_wrapper: bool = True) -> VecEnv:
        wrapped = DQN._wrap_env(env_checks.usable_env(env, verbose), verbose, monitor_wrapper)  # type: ignore[arg-type]
        if wrapped is not env and type(wrapped) is DummyVecEnv:  # one that SB3 has just made, not the user's own
            return LeanVecEnv([lambda: wrapped.envs[0]])
        return wrapped

    def set_env(self, env: GymEnv, force_reset: bool = True) -> None:
        source = self.mask_source if self.uses_masks else None
        super().set_env(readable(env_checks.usable_env(env, self.verbose), source), force_reset)
        self._adopt_env()

    def _adopt_env(self) -> None:
        """Record the environment now, since by the time of ``save`` its processes may be closed or stuck in a step."""
        if self.env is None:
            return
        if (env := self.env_record.adopt(self.env)) is not self.env:
            self.env, self._vec_normalize_env, self._last_obs = env, unwrap_vec_normalize(env), None
        if self.mirror or self.policy_class is not self.policy_aliases["MlpPolicy"]:  # it would only flatten them
            buffers.check_frames_upright(env)
        if self.uses_masks:
            masks.check_not_normalized(self._vec_normalize_env)
        if self.observation_fields is None and (fields := env_attribute(env, "observation_fields")):
            self.observation_fields = fields
            if text := env_attribute(env, "left_out"):
                print(f"Leaving out of the observations, as text: {', '.join(text)}")
        self._mirror = find_mirror(env, self.mirror) if self.mirror else None
        if isinstance(self.replay_buffer, HerReplayBuffer):  # it asks the environment for rewards
            self.replay_buffer.env = env

    # Saving and loading

    def save(
        self, path: saving.File, exclude: Iterable[str] | None = None, include: Iterable[str] | None = None
    ) -> None:
        """Save the model as SB3 does. A kill or a full disk leaves the previous file whole."""
        flat = copy(self)  # SB3 saves a model's attributes, so this one gets its owners' fields as attributes
        vars(flat).update(saving.header(type(self)), **self.env_record.to_saved())
        for owner in self._saved_owners():
            vars(flat).update(owner.to_saved())
        with saving.model_writer(path) as file:
            super(DoubleDQN, flat).save(file, exclude, include)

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
        plan = saving.plan_load(cls, path, custom_objects, kwargs)
        if plan.cls is not cls:
            return plan.cls.load(path, env, device, custom_objects, print_system_info, force_reset, **kwargs)
        if env is not None:
            env = cls._wrap_env(readable(env_checks.usable_env(env, plan.verbose), plan.mask_source), plan.verbose)
            plan.check_env(env)
        return super().load(
            plan.path, env, device, plan.custom_objects, print_system_info, force_reset, **plan.keywords
        )

    def save_replay_buffer(self, path: saving.File) -> None:
        """Save the replay buffer as SB3 does. A kill or a full disk leaves the previous file whole."""
        with saving.writer(path, ".pkl") as file:
            super().save_replay_buffer(file)

    def load_replay_buffer(self, path: saving.File, truncate_last_traj: bool = True) -> None:
        """Load a replay buffer as SB3 does. If it is damaged or does not fit, the model keeps the one it has."""
        self._ensure_buffer()
        path, own = saving.path_to_read(path, ".pkl"), self.replay_buffer
        try:
            super().load_replay_buffer(path, truncate_last_traj)
            buffers.adopt_buffer(self.replay_buffer, self._buffer_spec(), path)
        except BaseException as error:
            self.replay_buffer = own
            if isinstance(error, EOFError | pickle.UnpicklingError | AssertionError):
                raise ValueError(f"{path} is truncated, or is not a replay buffer ({error}).") from error
            raise
        if truncate_last_traj:
            end_episodes(self.replay_buffer)
        if self.replay_buffer.buffer_size != own.buffer_size:
            size = self.replay_buffer.buffer_size * self.n_envs
            warnings.warn(f"{path} keeps its size: buffer_size is {size:,}, not {self.buffer_size:,}.", stacklevel=2)
            self.buffer_size = size

    def _saved_owners(self) -> list[Owner]:
        return [self._settings, self._epsilon, self._decay, self._run, self._solving]

    def _excluded_save_params(self) -> list[str]:
        owners = [name for name, value in vars(self).items() if isinstance(value, Owner)]
        others = ["env_record", "_engine", "_random_actions", "_duties", "_mirror", "_is_exploring"]
        return [*super()._excluded_save_params(), *owners, *others, "exploration_schedule"]
