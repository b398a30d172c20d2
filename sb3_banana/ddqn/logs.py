"""What a model counts and logs while it learns."""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch as th

from sb3_banana.solving import WINDOW

if TYPE_CHECKING:
    from sb3_banana.ddqn import DoubleDQN


def say(model: "DoubleDQN", message: str) -> None:
    if model.verbose >= 1:
        print(message)


def record_values(model: "DoubleDQN", q_taken: th.Tensor, td_targets: th.Tensor) -> None:
    if hasattr(model, "_logger"):  # there is none before the first learn() or train()
        model.logger.record_mean("train/q_mean", q_taken.detach().mean().item())
        model.logger.record_mean("train/td_error", (td_targets - q_taken).detach().abs().mean().item())


def record_updates(model: "DoubleDQN", losses: list[float]) -> None:
    model._n_updates += len(losses)
    model.logger.record("train/n_updates", model._n_updates, exclude="tensorboard")
    model.logger.record("train/loss", sum(losses) / max(len(losses), 1))


def count_episodes(model: "DoubleDQN", infos: list[dict[str, Any]], log_interval: int | None) -> bool:
    """Count and log the episodes that have ended with these infos. True if one of them has solved the task."""
    has_solved = False
    for info in infos:
        model._episode_num += 1
        if "episode" in info:
            model.episode_scores.append((model.lifetime_steps, score := float(info["episode"]["r"])))
            if model._solving.add(score, model._episode_num):
                has_solved, episode, mean = True, model._episode_num, np.mean(model._solving.recent_scores)
                say(model, f"Solved at episode {episode}: the mean of the last {WINDOW} scores is {mean:.2f}")
        if log_interval is not None and model._episode_num % log_interval == 0:
            model.dump_logs()
    return has_solved
