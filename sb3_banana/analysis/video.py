"""Frames to MP4 or GIF."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice, takewhile
from pathlib import Path
from subprocess import PIPE, Popen
from typing import BinaryIO

import numpy as np
from imageio_ffmpeg import get_ffmpeg_exe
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


def _encode_mp4(frames: Iterator[np.ndarray], file: BinaryIO, fps: float) -> None:
    """Runs ffmpeg directly: imageio's writer ignores its failures, and starts it in a way that can crash gRPC."""
    source = f"-y -loglevel error -xerror -f image2pipe -c:v ppm -framerate {fps} -i -"
    output = "-vf pad=ceil(iw/2)*2:ceil(ih/2)*2 -pix_fmt yuv420p -crf 20 -preset veryfast -movflags +faststart"
    with tempfile.TemporaryDirectory() as folder:  # ffmpeg wants a file of its own
        video = Path(folder, "video.mp4")
        with Popen([get_ffmpeg_exe(), *source.split(), *output.split(), video], 0, stdin=PIPE, stderr=PIPE) as ffmpeg:
            for frame in takewhile(lambda _: ffmpeg.poll() is None, frames):
                with suppress(OSError):  # ffmpeg has ended, and says why below
                    Image.fromarray(frame).convert("RGB").save(ffmpeg.stdin, "PPM")  # type: ignore[arg-type]
            errors = ffmpeg.communicate()[1].decode(errors="replace").strip()
        if ffmpeg.returncode or errors:
            reason = errors.splitlines()[0] if errors else f"exit code {ffmpeg.returncode}"
            raise OSError(
                f"ffmpeg could not encode the video ({reason}). If the temporary folder {tempfile.gettempdir()} is "
                "full, make room there, or name another in the environment variable TMPDIR."
            )
        file.write(video.read_bytes())


def _encode_gif(frames: Iterator[np.ndarray], file: BinaryIO, fps: float) -> None:
    """One palette and no dithering, so that what stands still keeps its pixels and is stored once."""
    opening = list(islice(frames, 41))
    samples = opening[:: len(opening) // 4 or 1]
    palette = Image.fromarray(np.vstack(samples)).quantize(_GIF_COLOURS, Image.Quantize.MAXCOVERAGE, kmeans=1)

    def indexed() -> Iterator[Image.Image]:
        for number, frame in enumerate(chain(opening, frames), 1):
            check_gif_length(number)
            yield Image.fromarray(frame).quantize(palette=palette, dither=Image.Dither.NONE)

    images = indexed()
    milliseconds = max(_SHORTEST_GIF_FRAME_MS, round(1000 / fps, -1))
    next(images).save(file, "GIF", save_all=True, append_images=images, duration=milliseconds, loop=0, optimize=True)
