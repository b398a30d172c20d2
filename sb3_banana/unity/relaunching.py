"""Keeping one player running, and launching it again when that is due."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

from sb3_banana.unity.player import Player, PlayerError

AnyPlayer = TypeVar("AnyPlayer", bound=Player)


class Relauncher(Generic[AnyPlayer]):
    """Launches a player at once, and again for a new seed, after a failure, and to free the memory that it leaks.

    :param launch: Starts a player with a seed.
    :param relaunch_every: Episodes that one process plays, or 0 for no limit.
    """

    def __init__(self, launch: Callable[[int | None], AnyPlayer], seed: int | None, relaunch_every: int) -> None:
        self._launch, self._relaunch_every = launch, relaunch_every
        self._player: AnyPlayer | None = launch(seed)
        self._episodes = 0

    def prepare_episode(self, seed: int | None, new_seed: Callable[[], int]) -> None:
        """Have a player ready for a reset. A launch without ``seed`` takes a new one, so as not to repeat layouts."""
        if seed is None and (self._player is None or 0 < self._relaunch_every <= self._episodes):
            seed = new_seed()
        if seed is not None and self._player is not None:
            with self.player() as player:
                if not player.try_seed(seed):
                    self.close()
        if self._player is None:
            self._player = self._launch(seed)
        self._episodes += 1

    @contextmanager
    def player(self) -> Iterator[AnyPlayer]:
        """The running player. It is closed if its use fails."""
        if self._player is None:
            raise PlayerError("The player was stopped in the middle of an episode. Call reset() to launch it again.")
        try:
            yield self._player
        except BaseException:  # Ctrl-C too: it leaves a message unanswered
            self.close()
            raise

    def close(self) -> None:
        player, self._player, self._episodes = self._player, None, 0
        if player is not None:
            player.close()
