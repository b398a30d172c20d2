"""Seven tasks with boards, fines, noise or a sparse goal, written as people write their own."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

MOVES = ((-1, 0), (0, 1), (1, 0), (0, -1))


class Snake(gym.Env):
    """Codes 0 to 3 are an empty cell, the body, the head and food. 100 steps without food end the episode."""

    SIDE = 8
    action_space = spaces.Discrete(4)
    observation_space = spaces.Box(0, 3, (SIDE, SIDE), np.int8)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self.body, self.hunger = [(4, 2), (4, 3), (4, 4)], 0
        self.drop_food()
        return self.observe(), {}

    def drop_food(self) -> None:
        free = [cell for cell in np.ndindex(self.SIDE, self.SIDE) if cell not in self.body]
        self.food = free[self.np_random.integers(len(free))] if free else self.body[0]

    def observe(self) -> np.ndarray:
        board = np.zeros((self.SIDE, self.SIDE), np.int8)
        for cell in self.body:
            board[cell] = 1
        board[self.body[-1]], board[self.food] = 2, 3
        return board

    def step(self, action: Any) -> Any:
        head = self.body[-1][0] + MOVES[action][0], self.body[-1][1] + MOVES[action][1]
        if head in self.body[1:] or not 0 <= min(head) <= max(head) < self.SIDE:
            return self.observe(), -1.0, True, False, {}
        has_eaten = head == self.food
        self.body, self.hunger = [*self.body[not has_eaten :], head], 0 if has_eaten else self.hunger + 1
        if has_eaten:
            self.drop_food()
        return self.observe(), float(has_eaten), False, self.hunger == 100, {}


class Maze(gym.Env):
    """A new field with 7 walls for each episode. The planes are the walls, the agent and the goal."""

    SIDE, WALLS, STEPS = 7, 7, 30
    action_space = spaces.Discrete(4)
    observation_space = spaces.Box(0, 1, (3, SIDE, SIDE), np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        cells = [divmod(int(cell), self.SIDE) for cell in self.np_random.choice(self.SIDE**2, self.WALLS + 2, False)]
        self.place, self.goal, self.steps = cells[0], cells[1], 0
        self.field = np.zeros((3, self.SIDE, self.SIDE), np.float32)
        for plane, cell in zip([1, 2, *[0] * self.WALLS], cells, strict=True):
            self.field[plane][cell] = 1
        return self.field.copy(), {}

    def step(self, action: Any) -> Any:
        ahead = self.place[0] + MOVES[action][0], self.place[1] + MOVES[action][1]
        if 0 <= min(ahead) <= max(ahead) < self.SIDE and not self.field[0][ahead]:
            self.field[1][self.place], self.field[1][ahead], self.place = 0, 1, ahead
        self.steps += 1
        return self.field.copy(), float(self.place == self.goal), self.place == self.goal, self.steps == self.STEPS, {}


class Game2048(gym.Env):
    """The tiles' own numbers, with the points as rewards. A move that changes nothing is illegal."""

    action_space = spaces.Discrete(4)
    observation_space = spaces.Box(0, 2**16, (4, 4), np.int32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self.board = np.zeros((4, 4), np.int32)
        self.add_tile()
        self.add_tile()
        return self.board.copy(), {}

    def add_tile(self) -> None:
        free = np.flatnonzero(self.board == 0)
        self.board.flat[free[self.np_random.integers(len(free))]] = 2 if self.np_random.random() < 0.9 else 4

    def facing(self, action: int) -> np.ndarray:
        """A view of the board in which this move slides the tiles to the left."""
        return (self.board, self.board[:, ::-1], self.board.T, self.board.T[:, ::-1])[action]

    def action_masks(self) -> np.ndarray:
        views = np.array([self.facing(action) for action in range(4)])
        left, right = views[:, :, :-1], views[:, :, 1:]
        return ((right > 0) & ((left == 0) | (left == right))).any(axis=(1, 2))

    def step(self, action: Any) -> Any:
        view, points = self.facing(action), 0
        for index, row in enumerate(view.tolist()):
            tiles, slid = [tile for tile in row if tile], []
            while tiles:
                tile = tiles.pop(0)
                if tiles[:1] == [tile]:
                    tile += tiles.pop(0)
                    points += tile
                slid.append(tile)
            view[index] = slid + [0] * (4 - len(slid))
        self.add_tile()
        return self.board.copy(), float(points), not self.action_masks().any(), False, {}


class Chase(gym.Env):
    """Pixel coordinates of a hunter and a target, which jumps when caught. A step costs 1, and a catch pays 100."""

    SIDE, STRIDE, REACH, STEPS = 800, 25, 50, 200
    action_space = spaces.Discrete(4)
    observation_space = spaces.Box(0, SIDE, (4,), np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self.places, self.steps = self.np_random.integers(0, self.SIDE, 4).astype(np.float32), 0
        return self.places.copy(), {}

    def step(self, action: Any) -> Any:
        for axis, direction in enumerate(MOVES[action]):
            self.places[axis] = min(max(self.places[axis] + self.STRIDE * direction, 0), self.SIDE)
        self.steps += 1
        if is_caught := np.hypot(*(self.places[:2] - self.places[2:])) < self.REACH:
            self.places[2:] = self.np_random.integers(0, self.SIDE, 2)
        return self.places.copy(), 100.0 if is_caught else -1.0, False, self.steps == self.STEPS, {}


class Switches(gym.Env):
    """Each of 3 switches should be on if its 3 random readings are high on average. It ends, unseen, at step 30."""

    action_space = spaces.Discrete(8)
    observation_space = spaces.Box(0, 1, (9,), np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self.readings, self.steps = self.np_random.random(9, np.float32), 0
        return self.readings, {}

    def step(self, action: Any) -> Any:
        wanted = self.readings.reshape(3, 3).sum(axis=1) > 1.5
        right = sum(bool(action >> switch & 1) == wanted[switch] for switch in range(3))
        self.readings, self.steps = self.np_random.random(9, np.float32), self.steps + 1
        return self.readings, right / 3, self.steps == 30, False, {}


class Battery(gym.Env):
    """Buy or sell power each hour for four days. A rate that the battery cannot take costs 9,999."""

    RATES, ROOM, HOURS, FINE = range(-6, 7, 2), 24, 96, 9999.0
    action_space = spaces.Discrete(len(RATES))
    observation_space = spaces.Box(0, HOURS, (3,), np.float32)  # the charge, the price and the hour of the day

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self.charge = self.hour = 0
        return self.observe(), {}

    def observe(self) -> np.ndarray:
        self.price = 10 + 5 * np.sin(2 * np.pi * self.hour / 24) + self.np_random.normal(0, 0.5)
        return np.array([self.charge, self.price, self.hour % 24], np.float32)

    def step(self, action: Any) -> Any:
        rate, reward = self.RATES[action], -self.FINE
        if 0 <= self.charge + rate <= self.ROOM:
            self.charge, reward = self.charge + rate, -rate * self.price
        self.hour += 1
        return self.observe(), reward, self.hour == self.HOURS, False, {}


class DeepSea(gym.Env):
    """After Osband et al. (2020): only going right in every row pays, and each cell has its own action for that."""

    SIDE = 14
    RIGHT = np.random.default_rng(0).integers(2, size=(SIDE, SIDE))
    action_space = spaces.Discrete(2)
    observation_space = spaces.Box(0, 1, (SIDE, SIDE), np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self.row = self.column = 0
        return self.observe(), {}

    def observe(self) -> np.ndarray:
        board = np.zeros((self.SIDE, self.SIDE), np.float32)
        board[self.row : self.row + 1, self.column] = 1
        return board

    def step(self, action: Any) -> Any:
        goes_right = action == self.RIGHT[self.row, self.column]
        reward = goes_right * ((self.column == self.SIDE - 1) - 0.01 / self.SIDE)
        self.row, self.column = (
            self.row + 1,
            min(self.column + 1, self.SIDE - 1) if goes_right else max(self.column - 1, 0),
        )
        return self.observe(), float(reward), self.row == self.SIDE, False, {}
