"""Frames to MP4 or GIF."""

import tempfile
from collections.abc import Iterable
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from subprocess import PIPE, Popen

import numpy as np
from imageio_ffmpeg import get_ffmpeg_exe
from PIL import Image

from sb3_banana.files import atomic_write

_ENCODINGS = {
    ".mp4": "-vf pad=ceil(iw/2)*2:ceil(ih/2)*2 -pix_fmt yuv420p -crf 20 -preset veryfast -movflags +faststart",
    # One palette and no dithering, so that what stands still keeps its pixels and is stored once. The palette is that
    # of the opening frames, since ffmpeg holds all frames in memory until it has one.
    ".gif": "-vf split[all][first];[first]trim=end_frame=41,palettegen[palette];[all][palette]paletteuse=dither=none",
}
_FASTEST_GIF = 50  # frames a second. Browsers slow anything faster down to 10.


def write_video(frames: Iterable[np.ndarray], path: str | Path, fps: float = 10) -> None:
    """Write RGB frames to an ``.mp4`` or a ``.gif``. A file already there is replaced once the new one is whole."""
    if (suffix := Path(path).suffix.lower()) not in _ENCODINGS:
        raise ValueError(f"The name of a video must end in .mp4 or .gif, but is {path}.")
    # Imageio's writer ignores the failures of ffmpeg, and starts it in a way that can crash gRPC.
    fps = min(fps, _FASTEST_GIF) if suffix == ".gif" else fps
    options = f"-y -loglevel error -xerror -f image2pipe -c:v ppm -framerate {fps} -i - {_ENCODINGS[suffix]}"
    with atomic_write(path) as file, tempfile.TemporaryDirectory() as folder:  # ffmpeg wants a file of its own
        video = Path(folder, f"video{suffix}")
        with Popen([get_ffmpeg_exe(), *options.split(), video], 0, stdin=PIPE, stderr=PIPE) as ffmpeg:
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
