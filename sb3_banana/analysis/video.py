"""Frames to MP4 or GIF."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import BinaryIO

import imageio.v2 as imageio
import numpy as np
from PIL import Image

from sb3_banana.files import atomic_write

MAX_GIF_FRAMES = 1000  # Pillow holds them all, at half a megabyte each
_GIF_COLOURS = 128
_SHORTEST_GIF_FRAME_MS = 20  # browsers slow anything shorter down to 100


def write_video(frames: Iterable[np.ndarray], path: str | Path, fps: float = 10) -> None:
    """Write RGB frames to an ``.mp4`` or a ``.gif``. A file already there is replaced once the new one is whole."""
    encode = {".mp4": _encode_mp4, ".gif": _encode_gif}.get(Path(path).suffix.lower())
    if encode is None:
        raise ValueError(f"The name of a video must end in .mp4 or .gif, but is {path}.")
    remaining = iter(frames)
    first = next(remaining, None)
    if first is None:
        raise ValueError("A video needs at least one frame.")
    with atomic_write(path) as file:
        encode(chain([first], remaining), file, fps)


def check_gif_length(frames: int) -> None:
    if frames > MAX_GIF_FRAMES:
        raise ValueError(f"A GIF can have at most {MAX_GIF_FRAMES} frames. Record less, or record to an .mp4.")


@contextmanager
def _without_fork() -> Iterator[None]:
    """imageio starts ffmpeg with a ``preexec_fn``. That takes a real fork, in which a player's gRPC can crash."""
    switch = "IMAGEIO_FFMPEG_NO_PREVENT_SIGINT"
    before, os.environ[switch] = os.environ.get(switch), "1"
    try:
        yield
    finally:
        if before is None:
            os.environ.pop(switch, None)
        else:
            os.environ[switch] = before


def _encode_mp4(frames: Iterator[np.ndarray], file: BinaryIO, fps: float) -> None:
    options = ["-crf", "20", "-preset", "veryfast", "-movflags", "+faststart"]
    with _without_fork(), tempfile.TemporaryDirectory() as folder:  # ffmpeg wants a file of its own
        video = Path(folder, "video.mp4")
        with imageio.get_writer(video, fps=fps, quality=None, macro_block_size=2, output_params=options) as writer:
            for frame in frames:
                writer.append_data(frame)
        with video.open("rb") as encoded:
            shutil.copyfileobj(encoded, file)


def _encode_gif(frames: Iterator[np.ndarray], file: BinaryIO, fps: float) -> None:
    """One palette and no dithering, so that what stands still keeps its pixels and is stored once."""
    opening = list(islice(frames, 41))
    palette = Image.fromarray(np.vstack(opening[::10])).quantize(_GIF_COLOURS, Image.Quantize.MAXCOVERAGE, kmeans=1)

    def indexed() -> Iterator[Image.Image]:
        for number, frame in enumerate(chain(opening, frames), 1):
            check_gif_length(number)
            yield Image.fromarray(frame).quantize(palette=palette, dither=Image.Dither.NONE)

    images = indexed()
    milliseconds = max(_SHORTEST_GIF_FRAME_MS, round(1000 / fps, -1))
    next(images).save(file, "GIF", save_all=True, append_images=images, duration=milliseconds, loop=0, optimize=True)
