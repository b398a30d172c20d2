"""Starting a run afresh or continuing one, so that a run in pieces learns as an uncut one does."""

from typing import Any

from sb3_banana.ddqn.replay import end_episodes

MOST_REFILL_STEPS = 10_000


def start_or_continue(model: Any, new_steps: int, reset_num_timesteps: bool) -> None:
    """Set epsilon, the solving episode and the replay buffer up for a call of ``learn``."""
    if reset_num_timesteps or model._last_obs is None:  # SB3 is about to reset the environment
        end_episodes(model.replay_buffer)
    if reset_num_timesteps or model.num_timesteps == 0:
        model.exploration_rate = model.exploration_initial_eps
        model.solved_episode = None
        model._recent_scores.clear()
        model._linear_horizon = new_steps
        model._refilled_at = 0
    else:
        model._refilled_at = model.num_timesteps + _refill_steps(model, new_steps)


def _refill_steps(model: Any, new_steps: int) -> int:
    """A trained network that learns from a handful of transitions forgets the rest, so first collect some."""
    experience = model.num_timesteps
    wanted = min(MOST_REFILL_STEPS, model.buffer_size, experience, new_steps // 2)
    missing = max(wanted, min(model.learning_starts, experience, new_steps)) - model.replay_buffer.size() * model.n_envs
    if missing <= 0 or model.replay_buffer.full:
        return 0
    model._log(f"Refilling the replay buffer for {missing:,} steps before learning goes on")
    return int(missing)
