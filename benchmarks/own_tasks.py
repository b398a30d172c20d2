"""Tasks of the kind that users bring, whose best policies are known."""

from functools import cache
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Shop(gym.Env):
    """Order 0 to 4 pallets each morning for four weeks. Rewards are in dollars, and demand is higher at weekends."""

    PRICE, COST, DELIVERY, STORAGE, ROOM, DAYS = 9000.0, 5000.0, 3000.0, 400.0, 10, 28
    action_space = spaces.Discrete(5)
    observation_space = spaces.Dict(stock=spaces.Box(0, ROOM, (1,)), day=spaces.Discrete(DAYS + 1))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self.day = self.stock = 0
        return self.observe(), {}

    def observe(self) -> dict[str, Any]:
        return {"stock": np.array([self.stock], np.float32), "day": self.day}

    def step(self, action: Any) -> Any:
        profit, self.stock = self.trade(self.stock, int(action), int(self.np_random.choice(self.demands(self.day))))
        self.day += 1
        return self.observe(), profit, self.day == self.DAYS, False, {}

    @staticmethod
    def demands(day: int) -> range:
        return range(3, 8) if day % 7 >= 5 else range(3)

    @classmethod
    def trade(cls, stock: int, order: int, demand: int) -> tuple[float, int]:
        sold = min(stock := min(stock + order, cls.ROOM), demand)
        return cls.PRICE * sold - cls.COST * order - cls.DELIVERY * (order > 0) - cls.STORAGE * (
            stock - sold
        ), stock - sold

    @classmethod
    @cache
    def values(cls, day: int, stock: int) -> np.ndarray:
        """Each order's exact expected profit from here on."""
        if day == cls.DAYS:
            return np.zeros(1)
        trades = [[cls.trade(stock, order, demand) for demand in cls.demands(day)] for order in range(5)]
        return np.mean([[profit + cls.values(day + 1, left).max() for profit, left in row] for row in trades], axis=1)

    def best_action(self) -> int:
        return int(self.values(self.day, self.stock).argmax())


class Harbour(gym.Env):
    """Sail to a harbour, 500 m at a step. Positions are map coordinates in metres, and only arriving is rewarded."""

    CORNER, SIDE, GOAL, STEPS = np.array([448_000.0, 5_411_000.0]), 10_000.0, np.array([8500.0, 1500.0]), 100
    MOVES = 500.0 * np.array([[1, 0], [-1, 0], [0, 1], [0, -1]])
    action_space = spaces.Discrete(4)
    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float64)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self.place, self.steps = self.np_random.uniform((0, 0), (self.SIDE / 2, self.SIDE)), 0
        return self.CORNER + self.place, {}

    def step(self, action: Any) -> Any:
        self.place = np.clip(self.place + self.MOVES[action] + self.np_random.normal(0, 100, 2), 0, self.SIDE)
        self.steps += 1
        has_arrived = bool(np.linalg.norm(self.place - self.GOAL) < 600)
        return self.CORNER + self.place, float(has_arrived), has_arrived, self.steps == self.STEPS, {}

    def best_action(self) -> int:
        return int((self.MOVES @ (self.GOAL - self.place)).argmax())


class Scheduler(gym.Env):
    """Put six new jobs in order on one machine. Each costs its weight for every hour until it is done."""

    action_space = spaces.Discrete(6)
    observation_space = spaces.Box(0, 50, (2, 6))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self.jobs = self.np_random.uniform([[1], [5]], [[10], [50]], (2, 6)).astype(np.float32)  # hours, and weights
        return self.jobs.copy(), {}

    def action_masks(self) -> np.ndarray:
        return self.jobs[0] > 0

    def step(self, action: Any) -> Any:
        if not self.action_masks()[action]:
            raise ValueError(f"Job {action} is done already.")
        cost = float(self.jobs[0, action] * self.jobs[1].sum())
        self.jobs[:, action] = 0
        return self.jobs.copy(), -cost, not self.jobs.any(), False, {}

    def best_action(self) -> int:
        """Smith's rule, which is optimal."""
        return int((self.jobs[1] / np.maximum(self.jobs[0], 1e-9)).argmax())


class TicTacToe(gym.Env):
    """Move second against a random player. A win is 1, and a loss -1."""

    LINES = ((0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6))
    action_space = spaces.Discrete(9)
    observation_space = spaces.Dict(board=spaces.Box(-1, 1, (3, 3), np.int8), action_mask=spaces.MultiBinary(9))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self.board = self.marked((0,) * 9, self.np_random.integers(9), -1)
        return self.observe(), {}

    def observe(self) -> dict[str, np.ndarray]:
        return {
            "board": np.array(self.board, np.int8).reshape(3, 3),
            "action_mask": self.action_masks().astype(np.int8),
        }

    def action_masks(self) -> np.ndarray:
        return np.equal(self.board, 0)

    def step(self, action: Any) -> Any:
        if self.board[action]:
            raise ValueError(f"Square {action} is taken.")
        self.board = self.marked(self.board, action, 1)
        if not self.winner(self.board):
            self.board = self.marked(self.board, self.np_random.choice(np.flatnonzero(self.action_masks())), -1)
        winner = self.winner(self.board)
        return self.observe(), float(winner), bool(winner) or all(self.board), False, {}

    @staticmethod
    def marked(board: tuple[int, ...], square: Any, player: int) -> tuple[int, ...]:
        return (*board[:square], player, *board[square + 1 :])

    @classmethod
    def winner(cls, board: tuple[int, ...]) -> int:
        return next((board[a] for a, b, c in cls.LINES if board[a] == board[b] == board[c] != 0), 0)

    @classmethod
    @cache
    def value(cls, board: tuple[int, ...], player: int) -> float:
        """The exact expected result with ``player`` to move."""
        if cls.winner(board) or all(board):
            return cls.winner(board)
        values = [cls.value(cls.marked(board, square, player), -player) for square in range(9) if not board[square]]
        return max(values) if player == 1 else sum(values) / len(values)

    def best_action(self) -> int:
        free = np.flatnonzero(self.action_masks())
        return int(max(free, key=lambda square: self.value(self.marked(self.board, square, 1), -1)))


class RandomTable(gym.Env):
    """Random rewards and random moves between a few states. A trap pays well, but may end the episode with a fine."""

    STATES, ACTIONS, ENDING, FINE = 8, 3, 0.1, 3.0
    observation_space, action_space = spaces.Discrete(STATES), spaces.Discrete(ACTIONS)

    def __init__(self, seed: int) -> None:
        draw, shape = np.random.default_rng(seed), (self.STATES, self.ACTIONS)
        self.moves = draw.dirichlet(np.full(self.STATES, 0.2), shape)
        self.risks = np.where(draw.random(shape) < 0.25, draw.choice([0.3, 1.0], shape), 0)
        self.risks[:, 0] = 0  # there is always a safe action
        self.rewards = draw.random(shape) + (self.risks > 0)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self.state = int(self.np_random.integers(self.STATES))
        return self.state, {}

    def step(self, action: Any) -> Any:
        pair, (trap, ending, move) = (self.state, action), self.np_random.random(3)
        is_trapped = trap < self.risks[pair]
        self.state = min(int(self.moves[pair].cumsum().searchsorted(move)), self.STATES - 1)
        return (
            self.state,
            self.rewards[pair] - self.FINE * is_trapped,
            bool(is_trapped or ending < self.ENDING),
            False,
            {},
        )

    def value(self, policy: np.ndarray | None) -> float:
        """The expected score of the policy that has this action for each state, or of the best one for None."""
        values = np.zeros(self.STATES)
        for _ in range(300):
            q_values = (
                self.rewards - self.FINE * self.risks + (1 - self.risks) * (1 - self.ENDING) * (self.moves @ values)
            )
            values = q_values.max(axis=1) if policy is None else q_values[np.arange(self.STATES), policy]
        return float(values.mean())
