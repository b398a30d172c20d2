"""Starting a run afresh or continuing one, so that a run in pieces learns as an uncut one does."""

import warnings
from collections.abc import Callable
from typing import Any

from stable_baselines3.common.type_aliases import RolloutReturn, TrainFreq, TrainFrequencyUnit

from sb3_banana.ddqn import exploration
from sb3_banana.ddqn.replay import end_episodes

MOST_REFILL_STEPS = 10_000


def start_or_continue(model: Any, new_steps: int, reset_num_timesteps: bool) -> None:
    """Set epsilon, the solving episode and the replay buffer up for a call of ``learn``."""
    if reset_num_timesteps or model._last_obs is None:  # SB3 is about to reset the environment
        end_episodes(model.replay_buffer)
    if reset_num_timesteps or model.num_timesteps == 0:
        _warn_of_restart(model)
        exploration.restart(model, step=0)
        model.solved_episode = model._stopped_rollout = None
        model._recent_scores.clear()
        model._linear_horizon = new_steps
        model._refilled_at = _refill_steps(model, new_steps) if model.imported else 0
    else:
        exploration.follow_new_start(model)
        model.exploration_rate = max(model.exploration_rate, model.exploration_final_eps)  # the floor may be new too
        model._refilled_at = model.num_timesteps + _refill_steps(model, new_steps)


def _warn_of_restart(model: Any) -> None:
    has_fallen = model.num_timesteps > 0 and model.exploration_rate < model.exploration_initial_eps
    if has_fallen and model.exploration_decay is not None and not model._has_warned_of_restart:
        model._has_warned_of_restart = True
        warnings.warn(
            f"As in all of SB3, learn() starts its schedules afresh, so epsilon goes back up from "
            f"{model.exploration_rate:.2g} to {model.exploration_initial_eps:g}. It falls once per episode, and short "
            "calls never get it far down. To carry on where the last call ended, pass reset_num_timesteps=False.",
            stacklevel=7,  # the user's call of learn()
        )


def _refill_steps(model: Any, new_steps: int) -> int:
    """A trained network that learns from a handful of transitions forgets the rest, so first collect some."""
    experience = MOST_REFILL_STEPS if model.imported else model.num_timesteps
    wanted = min(MOST_REFILL_STEPS, model.buffer_size, experience, new_steps // 2)
    missing = max(wanted, min(model.learning_starts, experience, new_steps)) - model.replay_buffer.size() * model.n_envs
    if missing <= 0 or model.replay_buffer.full:
        return 0
    model._log(f"Refilling the replay buffer for {missing:,} steps before learning goes on")
    return int(missing)


def finish_stopped_step(model: Any, rollout: RolloutReturn, step: dict[str, Any]) -> RolloutReturn:
    """When a callback stops training, SB3 drops the step that it has just taken, and any episode that ended with it.

    :param step: The local variables of SB3's ``collect_rollouts``, as callbacks get them.
    """
    dones, infos = step["dones"], step["infos"]
    model._update_info_buffer(infos, dones)
    stored = (step[name] for name in ("replay_buffer", "buffer_actions", "new_obs", "rewards"))
    model._store_transition(*stored, dones, infos)
    model._update_current_progress_remaining(model.num_timesteps, model._total_timesteps)
    model._on_step()
    for _ in range(dones.sum()):
        model._episode_num += 1
        if step["log_interval"] is not None and model._episode_num % step["log_interval"] == 0:
            model.dump_logs()
    model._stopped_rollout = rollout._replace(n_episodes=rollout.n_episodes + int(dones.sum()))
    return model._stopped_rollout


def complete_rollout(
    model: Any,
    collect: Callable[..., RolloutReturn],
    env: Any,
    callback: Any,
    train_freq: TrainFreq,
    *args: Any,
    **kwargs: Any,
) -> RolloutReturn:
    """Collect only what the rollout that a callback stopped still lacks, so that its update comes on time."""
    (steps, episodes, _), model._stopped_rollout = model._stopped_rollout, None
    missing = train_freq.frequency - (steps // env.num_envs if train_freq.unit == TrainFrequencyUnit.STEP else episodes)
    if missing <= 0:
        return RolloutReturn(steps, episodes, continue_training=True)
    rest = collect(env, callback, train_freq._replace(frequency=missing), *args, **kwargs)
    return RolloutReturn(steps + rest.episode_timesteps, episodes + rest.n_episodes, rest.continue_training)
