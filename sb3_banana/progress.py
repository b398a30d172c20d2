"""The one kind of progress bar, for training, sweeps, evaluations and recordings."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout

from rich.console import Console
from tqdm import tqdm
from tqdm.contrib import DummyTqdmFile

BAR_FORMAT = "{percentage:3.0f}%|{bar}| {elapsed}<{remaining} {desc}"


def can_show_bar() -> bool:
    return sys.stdout is not None and (sys.stdout.isatty() or Console().is_jupyter)


@contextmanager
def showing_progress(total: float, description: str = "", *, show: bool = True, keep: bool = False) -> Iterator[tqdm]:
    """A bar that ``update(n)`` moves on. It shows only in a terminal or a notebook, with printed lines above it.

    :param keep: Leave the finished bar on the screen.
    """
    is_hidden = not (show and can_show_bar())
    looks = {"bar_format": BAR_FORMAT, "dynamic_ncols": True, "mininterval": 0.5}
    with (
        tqdm(total=total, desc=description, file=sys.stdout, disable=is_hidden, leave=keep, **looks) as bar,
        redirect_stdout(sys.stdout if is_hidden else DummyTqdmFile(sys.stdout)),
    ):
        yield bar
