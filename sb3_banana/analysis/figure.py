"""The figure for a report: score against episode."""

from itertools import cycle, product
from typing import Any

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from sb3_banana.analysis.comparison import Groups, solving_episodes
from sb3_banana.analysis.runs import Run
from sb3_banana.analysis.statistics import bootstrap_interval
from sb3_banana.solving import WINDOW, moving_mean

_BAND_POINTS = 400


@rc_context({"text.parse_math": False})  # a $ in a label is a dollar
def plot_runs(groups: Groups, title: str | None = None) -> Figure:
    """Draw the 100-episode mean of each setting, the score that solves the task, and where each reaches it.

    :param groups: The runs of each setting, by label. Several runs become their mean, with a 95% bootstrap band.
    """
    all_runs = [run for runs in groups.values() for run in runs]
    figure = Figure(figsize=(8, 4.4 + 0.2 * len(groups)), dpi=150, layout="constrained")
    axes = figure.subplots()
    legend: list[tuple[Any, str]] = []
    if len(groups) == 1:  # several settings' raw scores would hide each other
        legend.append(_draw_scores(axes, all_runs))
    styles = cycle(product(["-", "--", ":"], colormaps["tab10"](range(10))))
    for (label, runs), (dashes, color) in zip(groups.items(), styles, strict=False):
        name = label if len(groups) > 1 else f"Mean of the last {WINDOW}"
        legend.append(_draw_setting(axes, name, runs, color, dashes, annotate=len(groups) == 1))
    for threshold in sorted({run.threshold for run in all_runs if run.threshold is not None}):
        legend.append((axes.axhline(threshold, color="0.25", linestyle="--", linewidth=1), f"Solved: {threshold:g}"))
    names = [", ".join(sorted({run.env_id for run in all_runs if run.env_id}))]
    if len(groups) == 1 and all_runs[0].algo:
        names.insert(0, next(iter(groups)))
    axes.set_title(" on ".join(filter(None, names)) if title is None else title)
    axes.set(xlabel="Episode", ylabel="Score" if len(groups) == 1 else f"Mean score of the last {WINDOW} episodes")
    axes.set_xlim(left=0)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    handles, labels = zip(*legend, strict=True)
    figure.legend(handles, labels, loc="outside lower center", frameon=False, ncols=3 if len(all_runs) == 1 else 1)
    return figure


def _draw_scores(axes: Axes, runs: list[Run]) -> tuple[Any, str]:
    scores = np.nanmean(_padded([run.scores for run in runs]), axis=0)
    (line,) = axes.plot(np.arange(1, len(scores) + 1), scores, color="tab:blue", alpha=0.25, linewidth=0.6)
    return line, "Score per episode" if len(runs) == 1 else "Score per episode, mean of seeds"


def _draw_setting(axes: Axes, name: str, runs: list[Run], color: Any, dashes: str, annotate: bool) -> tuple[Any, str]:
    curves = _padded([moving_mean(run.scores) for run in runs])
    episodes = np.arange(1, curves.shape[1] + 1)
    mean, shared = np.nanmean(curves, axis=0), min(len(run.scores) for run in runs)
    style = {"color": color, "linestyle": dashes}
    (handle,) = axes.plot(episodes[:shared], mean[:shared], linewidth=2, marker="." if shared == 1 else "", **style)
    axes.plot(episodes[shared:], mean[shared:], linewidth=0.8, **style)
    handles: Any = handle
    if len(runs) > 1:
        shown = np.unique(np.linspace(0, len(episodes) - 1, _BAND_POINTS).astype(int))
        band = axes.fill_between(episodes[shown], *bootstrap_band(curves[:, shown]), color=color, alpha=0.25, lw=0)
        fewer = "; thin where some have ended" if shared < len(episodes) else ""
        handles, name = (band, handle), f"{name} ({len(runs)} seeds, 95% band{fewer})"
    solved = float(np.median(solving_episodes(runs)))
    threshold = runs[0].threshold
    if threshold is not None and np.isfinite(solved):
        axes.plot(solved, threshold, "o", color=color, markeredgecolor="black", zorder=5)
        text = f"solved at episode {solved:.10g}" + (" (median)" if len(runs) > 1 else "")
        if annotate:
            axes.vlines(solved, 0, threshold, color="0.25", linestyle=":", linewidth=1)
            side = 1 if solved < 0.6 * len(episodes) else -1
            place: Any = {"xytext": (5 * side, 3), "textcoords": "offset points", "ha": "left" if side > 0 else "right"}
            backdrop = {"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 1}
            axes.annotate(text.capitalize(), (solved, 0), bbox=backdrop, **place)
        else:
            name = f"{name}: {text}"
    return handles, name


def _padded(series: list[np.ndarray]) -> np.ndarray:
    """(runs, episodes), with NaN past the end of the shorter runs."""
    longest = max(map(len, series))
    return np.array([np.pad(values, (0, longest - len(values)), constant_values=np.nan) for values in series])


def bootstrap_band(curves: np.ndarray) -> np.ndarray:
    """(2, episodes): the 95% interval of the mean of (runs, episodes), over the runs that reached each episode."""
    return np.transpose([bootstrap_interval(seeds[np.isfinite(seeds)], resamples=2000) for seeds in curves.T])
