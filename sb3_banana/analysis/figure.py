"""The figure for a report: a column of panels for each environment, and a row for each kind of curve."""

import math
import warnings
from collections.abc import Sequence
from io import BytesIO
from itertools import cycle, product
from typing import Any

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from sb3_banana.analysis.comparison import Groups, by_environment, differ_in_length, solving_episodes
from sb3_banana.analysis.curves import CURVES, X_AXES, Curve, positions, read_curves
from sb3_banana.analysis.runs import Run
from sb3_banana.analysis.statistics import bootstrap_interval
from sb3_banana.analysis.table_files import Record
from sb3_banana.checks import choice
from sb3_banana.solving import WINDOW

FIGURE_SUFFIXES = (".png", ".svg", ".pdf")
_BAND_POINTS = 300
_MAX_COLUMNS = 3
_LETTERS_PER_INCH = 13
_Y_LABELS = {
    "training": f"Mean score of the last {WINDOW} episodes",
    "evaluation": "Evaluation score",
    "values": "Value, mean over states",
}
_RETURN_DASHES = (0, (2, 1.2))
_GREY = "0.25"


class _NotebookFigure(Figure):
    def _repr_png_(self) -> bytes:
        """Lets a notebook show the figure, whether or not pyplot has been imported."""
        self.savefig(picture := BytesIO(), format="png", dpi=100, bbox_inches="tight")
        return picture.getvalue()


@rc_context({"text.parse_math": False})  # a $ in a label is a dollar
def plot_runs(
    groups: Groups,
    title: str | None = None,
    *,
    curves: Sequence[str] = ("training",),
    x: str | None = None,
    pooled: Sequence[Record] = (),
) -> Figure:
    """Draw the 100-episode mean of each setting, the score that solves the task, and where each reaches it.

    :param groups: The runs of each setting, by label. Several runs become their mean, with a 95% bootstrap band.
    :param curves: Any of ``"training"``, ``"evaluation"`` and ``"values"``.
    :param x: ``"episodes"``, ``"steps"`` or ``"time"``. By default episodes for training curves alone, else steps.
    :param pooled: The records of ``tables.compare`` for all tasks together, which get a panel at the bottom.
    """
    kinds = [choice("curves", kind, CURVES) for kind in curves or [""]]
    x = choice("x", x or ("episodes" if kinds == ["training"] else "steps"), X_AXES)
    drawing = _Drawing(by_environment(groups), kinds, x)
    figure = drawing.make_figure(pooled)
    _report_missing([run for runs in groups.values() for run in runs], kinds)
    if title is not None and len(drawing.environments) > 1:
        figure.suptitle(title)
    elif title is not None:
        figure.axes[0].set_title(title)
    return figure


def _report_missing(runs: list[Run], kinds: list[str]) -> None:
    for kind in kinds:
        missing = [str(run.path) for run in runs if not read_curves(run, kind, "episodes")]
        why = "Zoo adds a point every --eval-freq steps" + (", for agents with Q-values." if kind == "values" else ".")
        if len(missing) == len(runs):
            raise ValueError(f"None of these runs has a curve of the kind {kind!r}. {why}")
        if missing:
            warnings.warn(f"The {kind} curve leaves out runs that have none: {', '.join(missing)}. {why}", stacklevel=3)


class _Drawing:
    """What the panels of one figure share: the x axis, each setting's style, and the legend."""

    def __init__(self, environments: dict[str, Groups], kinds: list[str], x: str) -> None:
        self.environments, self.kinds, self.x = environments, kinds, x
        labels = dict.fromkeys(label for settings in environments.values() for label in settings)
        styles = cycle(product(["-", "--", ":"], colormaps["tab10"](range(10))))
        self.styles: dict[str, Any] = dict(zip(labels, styles, strict=False))
        self.has_one_setting = len(labels) == 1
        self.marks: dict[str, Line2D] = {}  # the legend's entries for all but the settings' lines

    def make_figure(self, pooled: Sequence[Record]) -> Figure:
        columns = min(len(self.environments), _MAX_COLUMNS)
        rows = len(self.kinds) * math.ceil(len(self.environments) / columns)
        heights = [3.6 if rows == 1 else 3.0] * rows + [0.2 + 0.35 * len(pooled)] * bool(pooled)
        height = 0.8 + sum(heights) + 0.2 * len(self.styles)
        figure = _NotebookFigure(figsize=(max(8, 4.8 * columns), height), dpi=150, layout="constrained")
        panels = figure.add_gridspec(len(heights), columns, height_ratios=heights)
        for number, (environment, settings) in enumerate(self.environments.items()):
            top, column = number // columns * len(self.kinds), number % columns
            first = figure.add_subplot(panels[top, column], title=self._title(environment, settings))
            for row, kind in enumerate(self.kinds):
                axes = figure.add_subplot(panels[top + row, column], sharex=first) if row else first
                self._draw_panel(axes, kind, settings)
            axes.set_xlabel(X_AXES[self.x])
            self._format_x_axis(axes)
        if pooled:
            self._draw_pooled(figure.add_subplot(panels[-1, :]), pooled)
        self._draw_legend(figure)
        return figure

    def _title(self, environment: str, settings: Groups) -> str:
        label, (run, *_) = next(iter(settings.items()))
        if self.has_one_setting and run.algo:
            return f"{label} on {environment}"
        return environment if run.env_id or len(self.environments) > 1 else ""

    def _format_x_axis(self, axes: Axes) -> None:
        axes.update_datalim([(0, 0)], updatey=False)  # so that the margin on the right suits an axis from 0
        axes.set_xlim(left=0, auto=None)
        axes.xaxis.set_major_locator(MaxNLocator(nbins="auto", integer=self.x != "time", steps=[1, 2, 5, 10]))
        if self.x == "steps":
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))

    def _draw_panel(self, axes: Axes, kind: str, settings: Groups) -> None:
        axes.set_ylabel(_Y_LABELS[kind])
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
        for label, runs in settings.items():
            dashes, color = self.styles[label]
            if kind == "training":
                if self.has_one_setting:  # several settings' raw scores would hide each other
                    self._draw_scores(axes, runs, color)
                self._mark_solving(axes, runs, color)
            # Runs of equal steps end their last episodes a little apart, which is not worth a thin line.
            ends_together = self.x == "steps" and not differ_in_length(runs)
            by_seed = [curves for run in runs if (curves := read_curves(run, kind, self.x))]
            for seeds, line in zip(zip(*by_seed, strict=True), (dashes, _RETURN_DASHES), strict=False):
                self._draw_mean(axes, seeds, ends_together, color=color, linestyle=line)
        if kind == "values":
            self.marks["Predicted value"] = Line2D([], [], color=_GREY, linewidth=2)
            self.marks["Discounted return"] = Line2D([], [], color=_GREY, linewidth=2, linestyle=_RETURN_DASHES)
        elif (threshold := next(iter(settings.values()))[0].threshold) is not None:
            environment, *others = self.environments
            name = "Score that solves the task" if others else f"Solves {environment}: {threshold:g}"
            self.marks[name] = axes.axhline(threshold, color=_GREY, linestyle="--", linewidth=1)

    def _draw_pooled(self, axes: Axes, records: Sequence[Record]) -> None:
        axes.use_sticky_edges = False
        axes.update_datalim([(0, 0), (1, 0)])
        for row, record in enumerate(records):
            color = self.styles[record["setting"]][1]
            if record["iqm_low"] is not None:
                axes.barh(row, record["iqm_high"] - record["iqm_low"], 0.6, record["iqm_low"], color=color, alpha=0.4)
            axes.vlines(record["iqm"], row - 0.3, row + 0.3, color=color, linewidth=3)
        axes.set_yticks(range(len(records)), [record["setting"] for record in records])
        axes.set(title=f"All tasks: {records[0]['measure']}", ylim=(len(records) - 0.5, -0.5))
        axes.set_xlabel("Interquartile mean of normalized scores (0 is poor, 1 is good), with its 95% interval")
        axes.grid(axis="x", alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)

    def _draw_scores(self, axes: Axes, runs: list[Run], color: Any) -> None:
        grid, scores = _on_one_grid([Curve(positions(run, self.x), run.scores) for run in runs])
        name = "Score per episode" if len(runs) == 1 else "Score per episode, mean of seeds"
        (self.marks[name],) = axes.plot(grid, np.nanmean(scores, axis=0), color=color, alpha=0.25, linewidth=0.6)
        axes.set_ylabel("Score")

    def _mark_solving(self, axes: Axes, runs: list[Run], color: Any) -> None:
        text, threshold = _solved_text(runs), runs[0].threshold
        if text is None or threshold is None:
            return
        places = [positions(run, self.x)[run.solved_episode - 1] if run.solved_episode else np.inf for run in runs]
        place = float(np.median(places))
        axes.plot([place], [threshold], "o", color=color, markeredgecolor="black", zorder=5)
        if self.has_one_setting:
            axes.axvline(place, color=_GREY, linestyle=":", linewidth=1)
            side = 1 if place < axes.dataLim.xmax / 2 else -1
            style: Any = {"xycoords": ("data", "axes fraction"), "ha": "left" if side > 0 else "right"}
            style["bbox"] = {"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 1}
            axes.annotate(text.capitalize(), (place, 0), (5 * side, 6), textcoords="offset points", **style)

    def _draw_mean(self, axes: Axes, seeds: Sequence[Curve], ends_together: bool, **style: Any) -> None:
        grid, values = _on_one_grid(seeds)
        shared = max(int(np.isfinite(values).all(axis=0).sum()), 1)
        if ends_together:
            grid, values = grid[:shared], values[:, :shared]
        mean = np.nanmean(values, axis=0)
        axes.plot(grid[:shared], mean[:shared], linewidth=2, marker="." if shared == 1 else "", **style)
        if shared < len(grid):
            axes.plot(grid[shared - 1 :], mean[shared - 1 :], linewidth=0.8, **style)
            self.marks["Some seeds have ended"] = Line2D([], [], color=_GREY, linewidth=0.8)
        if len(seeds) > 1:
            shown = np.unique(np.linspace(0, len(grid) - 1, _BAND_POINTS).astype(int))
            axes.fill_between(grid[shown], *bootstrap_band(values[:, shown]), color=style["color"], alpha=0.2, lw=0)

    def _draw_legend(self, figure: Figure) -> None:
        texts = [*map(self._legend_text, self.styles), *self.marks]
        lines = [Line2D([], [], color=color, linestyle=dashes, linewidth=2) for dashes, color in self.styles.values()]
        fitting = int(_LETTERS_PER_INCH * figure.get_figwidth()) // (max(map(len, texts)) + 8)  # 8 for the line
        options: Any = {"loc": "outside lower center", "frameon": False, "ncols": min(max(fitting, 1), 3)}
        figure.legend([*lines, *self.marks.values()], texts, **options)

    def _legend_text(self, label: str) -> str:
        by_task = [settings[label] for settings in self.environments.values() if label in settings]
        text = f"Mean of the last {WINDOW}" if self.has_one_setting and self.kinds == ["training"] else label
        fewest, most = min(map(len, by_task)), max(map(len, by_task))
        if most > 1:
            text += f" ({most} seeds, 95% band)" if fewest == most else f" ({fewest} to {most} seeds, 95% band)"
        solved = _solved_text(by_task[0])
        return f"{text}: {solved}" if solved and not self.has_one_setting and len(self.environments) == 1 else text


def _solved_text(runs: list[Run]) -> str | None:
    episode = np.median(solving_episodes(runs))
    return f"solved at episode {episode:.10g}" + (" (median)" if len(runs) > 1 else "") if episode < np.inf else None


def _on_one_grid(seeds: Sequence[Curve]) -> tuple[np.ndarray, np.ndarray]:
    """Every x at which some seed has a point, and (seeds, points) values there, with NaN past a seed's end."""
    grid = np.unique(np.concatenate([curve.x for curve in seeds]))
    grid = grid[grid >= max(curve.x[0] for curve in seeds)]
    return grid, np.array([np.interp(grid, *curve, right=np.nan) for curve in seeds])


def bootstrap_band(curves: np.ndarray) -> np.ndarray:
    """(2, episodes): the 95% interval of the mean of (runs, episodes), over the runs that reached each episode."""
    return np.transpose([bootstrap_interval(seeds[np.isfinite(seeds)], resamples=2000) for seeds in curves.T])
