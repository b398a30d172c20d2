"""Learns a PettingZoo game against a fixed opponent. It needs ``pip install pettingzoo pygame-ce``."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym

import sb3_banana


class FixedOpponent(gym.Env):
    """One player's side of a game with turns (an ``AECEnv``). Convert a parallel game with ``parallel_to_aec``.

    :param opponent: Plays all the others: a function from an observation to an action. The default plays at random.
    """

    def __init__(self, game: Any, player: str, opponent: Callable[[Any], Any] | None = None) -> None:
        self.game, self.player, self.opponent = game, player, opponent or self.random_action
        self.observation_space, self.action_space = game.observation_space(player), game.action_space(player)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self.game.reset(seed=seed)
        observation, *_, info = self.wait_for_turn()
        return observation, info

    def step(self, action: Any) -> Any:
        self.game.step(action)
        return self.wait_for_turn()

    def wait_for_turn(self) -> Any:
        """The player also gets a turn at the end. ``last`` gives all that it has earned since its previous turn."""
        while self.game.agent_selection != self.player:
            observation, _, terminated, truncated, _ = self.game.last()
            self.game.step(None if terminated or truncated else self.opponent(observation))
        return self.game.last()

    def random_action(self, observation: Any) -> Any:
        space = self.game.action_space(self.game.agent_selection)
        space.seed(int(self.np_random.integers(2**31)))
        return space.sample(observation.get("action_mask") if isinstance(observation, dict) else None)


if __name__ == "__main__":
    from pettingzoo.classic import tictactoe_v3

    model = sb3_banana.make_model(FixedOpponent(tictactoe_v3.env(), "player_1"), seed=0).learn(20_000)
    print(sb3_banana.evaluate(model, env=FixedOpponent(tictactoe_v3.env(), "player_1")))
