"""Draw one moment as the camera sees it, and as each option of VisualBanana-v0 passes it on.

python -m benchmarks.pixels_picture docs/images/pixels-views.png
"""

import argparse
from pathlib import Path

from matplotlib.figure import Figure

from sb3_banana.envs.visual import VisualBananaEnv
from sb3_banana.sim.camera import photograph

SEED = 73
ACTIONS = [0] * 10  # until the agent has landed
VIEWS = {
    "the default: 84 x 84": VisualBananaEnv(backend="simulator"),
    "jpeg_quality=75": VisualBananaEnv(backend="simulator", jpeg_quality=75),
    "frame_size=14, below_horizon=True": VisualBananaEnv(backend="simulator", frame_size=14, below_horizon=True),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("output", type=Path)
    output = parser.parse_args().output
    frames = {}
    for title, env in VIEWS.items():
        env.reset(seed=SEED)
        frames[title] = [env.step(action)[0] for action in ACTIONS][-1]
    assert env.world is not None
    frames = {"the camera at 420 x 420": photograph(env.world, 420), **frames}
    figure = Figure(figsize=(12, 3.3), layout="constrained")
    for axes, (title, frame) in zip(figure.subplots(1, len(frames)), frames.items(), strict=True):
        axes.imshow(frame, interpolation="nearest")
        axes.set_title(title, fontsize=11)
        axes.set_axis_off()
    figure.savefig(output, dpi=100)


if __name__ == "__main__":
    main()
