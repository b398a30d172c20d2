"""Anti-aliased shapes and text on Matplotlib's Agg renderer, without the cost of a figure or the need for a display.

Positions are in pixels from the top left corner.
"""

from typing import NamedTuple

import numpy as np
from matplotlib.backend_bases import GraphicsContextBase
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.colors import to_rgba
from matplotlib.font_manager import FontProperties
from matplotlib.path import Path
from matplotlib.transforms import Affine2D, Bbox
from numpy.typing import ArrayLike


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
    """A picture being drawn. Colours are ``"#rrggbb"``. Set ``clip`` to keep shapes inside a box."""

    def __init__(self, width: int, height: int) -> None:
        self._renderer = RendererAgg(width, height, dpi=72)  # a point is then a pixel
        self._height = height
        self._y_down = Affine2D().scale(1, -1).translate(0, height)
        self.rgba = np.asarray(self._renderer.buffer_rgba())
        self.clip: Box | None = None

    def _pen(self, colour: str | None, width: float, alpha: float) -> GraphicsContextBase:
        pen = self._renderer.new_gc()
        pen.set_snap(False)
        pen.set_linewidth(width if colour else 0)
        pen.set_foreground(to_rgba(colour or "none", alpha))
        pen.set_capstyle("round")
        if self.clip:
            left, _, clip_width, clip_height = self.clip
            pen.set_clip_rectangle(Bbox.from_bounds(left, self._height - self.clip.bottom, clip_width, clip_height))
        return pen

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
        x, y = np.asarray(at)
        sin, cos = size * np.sin(np.radians(heading)), size * np.cos(np.radians(heading))
        place = Affine2D(np.array([[cos, sin, x], [-sin, cos, self._height - y], [0, 0, 1]]))
        self._renderer.draw_path(self._pen(edge, width, alpha), path, place, to_rgba(fill, alpha) if fill else None)

    def line(self, points: ArrayLike, colour: str, width: float, alpha: float = 1.0, dashed: bool = False) -> None:
        pen = self._pen(colour, width, alpha)
        if dashed:
            pen.set_dashes(0, [2, 5])
        self._renderer.draw_path(pen, Path(points), self._y_down)

    def rectangle(self, box: Box, fill: str) -> None:
        self.rgba[box.top : box.bottom, box.left : box.right] = np.round(255 * np.array(to_rgba(fill)))

    def paste(self, image: np.ndarray, left: int, top: int) -> None:
        self.rgba[top : top + image.shape[0], left : left + image.shape[1], :3] = image

    def text(
        self, words: str, x: float, baseline: float, size: float, colour: str, *, align: float = 0.0, bold: bool = False
    ) -> float:
        """Write ``words`` and return the x where they end. ``align`` is 0 to start at x, 0.5 to centre, 1 to end."""
        font = FontProperties("DejaVu Sans", "normal", weight="bold" if bold else "normal", size=size)
        width = self._renderer.get_text_width_height_descent(words, font, ismath=False)[0]
        left = round(x - align * width)
        self._renderer.draw_text(self._pen(colour, 0, 1), left, round(baseline), words, font, angle=0)
        return left + width
