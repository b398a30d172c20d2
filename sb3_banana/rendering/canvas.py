"""Anti-aliased shapes and text, without the cost of a Matplotlib figure or the need for a display.

Matplotlib's Agg renderer draws the shapes, and Pillow the text. Positions are in pixels from the top left corner.
"""

import math
import pathlib
from functools import cache, lru_cache
from typing import NamedTuple

import matplotlib
import numpy as np
from matplotlib.backend_bases import GraphicsContextBase
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.colors import to_rgba
from matplotlib.path import Path
from matplotlib.transforms import Affine2D, Bbox
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw, ImageFont

_FONTS = pathlib.Path(matplotlib.get_data_path(), "fonts", "ttf")  # the same on every machine


class Box(NamedTuple):
    left: int
    top: int
    width: int
    height: int

    @property
    def right(self) -> int:
        return self.left + self.width

    @property
    def bottom(self) -> int:
        return self.top + self.height

    @property
    def centre(self) -> tuple[float, float]:
        return self.left + self.width / 2, self.top + self.height / 2


class Canvas:
    """A picture being drawn. Colours are ``"#rrggbb"``. Set ``clip`` to keep shapes and lines inside a box."""

    def __init__(self, width: int, height: int) -> None:
        self._renderer = RendererAgg(width, height, dpi=72)  # a point is then a pixel
        self._height = height
        self._y_down = Affine2D().scale(1, -1).translate(0, height)
        self.rgba = np.asarray(self._renderer.buffer_rgba())
        self._image = Image.frombuffer("RGBA", (width, height), self.rgba)
        self._image.readonly = 0  # so that Pillow draws on Agg's pixels, and not on a copy
        self.clip: Box | None = None

    def shape(
        self,
        path: Path,
        at: ArrayLike,
        size: float,
        *,
        heading: float = 0.0,
        fill: str | None = None,
        edge: str | None = None,
        width: float = 1.0,
        alpha: float = 1.0,
    ) -> None:
        """Draw ``path``, whose y points up, ``size`` times as large and turned clockwise by ``heading`` degrees."""
        x, y = np.asarray(at).tolist()
        sin, cos = size * math.sin(math.radians(heading)), size * math.cos(math.radians(heading))
        place = Affine2D(np.array([[cos, sin, x], [-sin, cos, self._height - y], [0, 0, 1]]))
        pen = _pen(edge, width, alpha, False, self.clip, self._height)
        self._renderer.draw_path(pen, path, place, to_rgba(fill, alpha) if fill else None)

    def line(self, points: ArrayLike, colour: str, width: float, alpha: float = 1.0, dashed: bool = False) -> None:
        pen = _pen(colour, width, alpha, dashed, self.clip, self._height)
        self._renderer.draw_path(pen, Path(points), self._y_down)

    def rectangle(self, box: Box, fill: str) -> None:
        self._image.paste(fill, (box.left, box.top, box.right, box.bottom))

    def paste(self, image: Image.Image, left: int, top: int) -> None:
        self._image.paste(image, (left, top))

    def text(
        self, words: str, x: float, baseline: float, size: int, colour: str, *, align: float = 0.0, bold: bool = False
    ) -> float:
        """Write ``words`` and return the x where they end. ``align`` is 0 to start at x, 0.5 to centre, 1 to end."""
        stencil = _stencil(words, size, bold)
        left = round(x - align * stencil.width)
        self._image.paste(colour, (left, round(baseline) - size), stencil)
        return left + stencil.width

    def rgb(self) -> np.ndarray:
        return np.array(self._image.convert("RGB"))


@cache
def _pen(
    colour: str | None, width: float, alpha: float, dashed: bool, clip: Box | None, canvas_height: int
) -> GraphicsContextBase:
    pen = GraphicsContextBase()
    pen.set_snap(False)
    pen.set_linewidth(width if colour else 0)
    pen.set_foreground(to_rgba(colour or "none", alpha))
    pen.set_capstyle("round")
    if dashed:
        pen.set_dashes(0, [2, 5])
    if clip:
        pen.set_clip_rectangle(Bbox.from_bounds(clip.left, canvas_height - clip.bottom, clip.width, clip.height))
    return pen


@cache
def _font(size: int, bold: bool) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(str(_FONTS / ("DejaVuSans-Bold.ttf" if bold else "DejaVuSans.ttf")), size)


@lru_cache(maxsize=512)
def _stencil(words: str, size: int, bold: bool) -> Image.Image:
    """A mask of the words, with the baseline ``size`` below its top."""
    font = _font(size, bold)
    stencil = Image.new("L", (math.ceil(font.getlength(words)) + 1, size + size // 2))
    ImageDraw.Draw(stencil).text((0, size), words, fill=255, font=font, anchor="ls")
    return stencil
