"""The option that ``watch`` and ``play`` share."""

import click


def _checked(context: click.Context, parameter: click.Parameter, speed: float) -> float:
    if not 0.1 <= speed <= 5:  # unlike click's FloatRange, this refuses nan too
        raise click.BadParameter(f"{speed:g} is not from 0.1 to 5.")
    return speed


speed_option = click.option(
    "--speed", type=float, default=1.0, show_default=True, callback=_checked, help="Times real speed, from 0.1 to 5."
)
