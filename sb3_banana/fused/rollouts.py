"""SB3's ``collect_rollouts`` without its idle work, which on a small network takes longer than acting does."""

from typing import Any

import numpy as np
from stable_baselines3.common.type_aliases import RolloutReturn, TrainFreq, TrainFrequencyUnit

from sb3_banana.fused.allow_list import ACTING, STORING


def collect_rollouts(
    self: Any,
    env: Any,
    callback: Any,
    train_freq: TrainFreq,
    replay_buffer: Any,
    action_noise: None = None,
    learning_starts: int = 0,
    log_interval: int | None = None,
) -> RolloutReturn:
    """Callbacks read the local variables, so these have SB3's names. ``self`` is the model."""
    engine = self._engine
    engine.set_training_mode(False)
    num_collected_steps = num_collected_episodes = 0
    in_steps = train_freq.unit is TrainFrequencyUnit.STEP
    assert in_steps or env.num_envs == 1, "You must use only one env when doing episodic training."
    acts, stores = ACTING in engine.parts, STORING in engine.parts and replay_buffer is engine.buffer
    callback.on_rollout_start()
    continue_training = True
    while (num_collected_steps if in_steps else num_collected_episodes) < train_freq.frequency:
        if acts and self.num_timesteps >= learning_starts:
            actions = buffer_actions = engine.greedy_actions(self._last_obs)
            for idx in range(env.num_envs):
                if np.random.random() < self.exploration_rate:
                    actions[idx] = self._random_action()
        else:
            actions, buffer_actions = self._sample_action(learning_starts, action_noise, env.num_envs)
        new_obs, rewards, dones, infos = env.step(actions)
        self.num_timesteps += env.num_envs
        num_collected_steps += 1
        callback.update_locals(locals())
        if not callback.on_step():
            return RolloutReturn(num_collected_steps * env.num_envs, num_collected_episodes, continue_training=False)

        n_ended = dones.tolist().count(True)
        if not stores or n_ended or "episode" in set().union(*infos):
            self._update_info_buffer(infos, dones)
        if stores and not n_ended:
            _store_mid_episode(self, replay_buffer, buffer_actions, new_obs, rewards)
        else:
            self._store_transition(replay_buffer, buffer_actions, new_obs, rewards, dones, infos)
        self._update_current_progress_remaining(self.num_timesteps, self._total_timesteps)
        self._on_step()
        for _ in range(n_ended):
            num_collected_episodes += 1
            self._episode_num += 1
            if log_interval is not None and self._episode_num % log_interval == 0:
                self.dump_logs()
    callback.on_rollout_end()
    return RolloutReturn(num_collected_steps * env.num_envs, num_collected_episodes, continue_training)


def _store_mid_episode(model: Any, buffer: Any, actions: np.ndarray, new_obs: np.ndarray, rewards: np.ndarray) -> None:
    """There is no last observation of an episode to put back, so SB3's copies and conversions can be spared."""
    row = buffer.pos
    buffer.observations[row] = model._last_original_obs = model._last_obs
    buffer.next_observations[row] = model._last_obs = new_obs
    buffer.actions[row, :, 0] = actions
    buffer.rewards[row] = rewards
    buffer.dones[row] = buffer.timeouts[row] = 0
    buffer.pos = (row + 1) % buffer.buffer_size
    buffer.full = buffer.full or buffer.pos == 0
