"""What sets runs apart beyond their labels, and so could explain a difference that a table shows."""

from collections.abc import Iterator

from sb3_banana.analysis.comparison import Groups, by_environment, differ_in_length
from sb3_banana.analysis.runs import Run

_OF_THE_TASK = {"n_timesteps", "env_kwargs", "env_wrapper", "backend"}  # these may differ from task to task
_MOST_NAMES = 5


def hidden_differences(groups: Groups) -> Iterator[str]:
    """A sentence for each."""
    first_runs: dict[str, Run] = {}
    for environment, settings in by_environment(groups).items():
        baseline, (base, *_) = next(iter(settings.items()))
        for label, runs in settings.items():
            if names := _differing(runs):
                yield f"On {environment}, the runs of {label} differ among themselves in {_listed(names)}."
            names = _differing([base, runs[0]])
            if len(names) > 1 and any(name not in label for name in names):  # one difference is the experiment
                yield f"On {environment}, {label} differs from {baseline} in {_listed(names)}."
            first = first_runs.setdefault(label, runs[0])
            if names := [name for name in _differing([first, runs[0]]) if name not in _OF_THE_TASK]:
                yield f"{label} has other settings on {environment} than on {first.environment}: {_listed(names)}."
        longest = [max(runs, key=lambda run: (run.lengths.sum(), len(run.scores))) for runs in settings.values()]
        if differ_in_length(longest):
            yield f"On {environment}, some settings trained for longer than others."


def _differing(runs: list[Run]) -> list[str]:
    """The names of the settings in which the runs differ. Only Zoo's runs record any."""
    settings = [{"algo": run.algo} | run.settings for run in runs if run.algo]
    names = dict.fromkeys(name for setting in settings for name in setting)
    return [name for name in names if any(setting.get(name) != settings[0].get(name) for setting in settings)]


def _listed(names: list[str]) -> str:
    return ", ".join(names[:_MOST_NAMES]) + (f" and {len(names) - _MOST_NAMES} more" if names[_MOST_NAMES:] else "")
