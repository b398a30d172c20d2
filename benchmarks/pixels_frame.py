"""The simulator's first frame for seed 0 against the real player's.

    python -m benchmarks.pixels_frame REAL.png [--side-by-side OUT.png]

REAL.png is the real first frame: 84 x 84, or a Matplotlib plot of it such as the one in Navigation_Pixels.ipynb of
github.com/cwiz/DRLND-Project-Navigation.
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage

from benchmarks.common import describe_machine, print_table
from sb3_banana.envs.visual import through_jpeg
from sb3_banana.sim.camera import PLAYER_FRAME_SIZE, photograph
from sb3_banana.sim.world import World

LUMA = np.array([0.299, 0.587, 0.114])  # JPEG keeps this sharp, and blurs the hues
PATCHES: dict[str, tuple[slice, slice]] = {
    "sky": np.s_[:16, :],
    "wall": np.s_[36:46, :40],
    "far floor": np.s_[56:59, 34:46],
    "near floor": np.s_[80:, :32],
}


def read_frame(path: Path) -> np.ndarray:
    picture = Image.open(path).convert("RGB")
    size = PLAYER_FRAME_SIZE, PLAYER_FRAME_SIZE
    if picture.size == size:
        return np.array(picture)
    black = np.array(picture).sum(axis=-1) < 120
    rows, columns = (np.flatnonzero(black.mean(axis=axis) > 0.7) + 0.5 for axis in (1, 0))  # the plot's axes
    if min(len(rows), len(columns)) < 2:
        raise SystemExit(f"{path} is neither an 84 x 84 frame nor a plot with black axes around one.")
    return np.array(picture.resize(size, Image.Resampling.NEAREST, box=(columns[0], rows[0], columns[-1], rows[-1])))


def wall_top(frame: np.ndarray) -> np.ndarray:
    return (frame @ LUMA < 155).argmax(axis=0)


def find_bananas(frame: np.ndarray) -> list[np.ndarray]:
    """Masks of the blobs below the horizon whose colour is far from that of their row, from the top down."""
    stands_out = np.linalg.norm(frame - np.median(frame, axis=1, keepdims=True), axis=-1) > 60
    stands_out[: PLAYER_FRAME_SIZE // 2] = False
    labels, count = ndimage.label(stands_out, np.ones((3, 3)))
    blobs = (labels == label for label in range(1, count + 1))
    return sorted((blob for blob in blobs if blob.sum() > 2), key=lambda blob: box(blob)[0])  # JPEG leaves specks


def box(mask: np.ndarray) -> np.ndarray:
    rows, columns = np.nonzero(mask)
    return np.array([rows.min(), rows.max(), columns.min(), columns.max()])


def colour(pixels: np.ndarray) -> list[int]:
    return np.median(pixels.reshape(-1, 3), axis=0).astype(int).tolist()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("real", type=Path)
    parser.add_argument("--side-by-side", type=Path, help="write the real frame, ours as JPEG, and ours")
    arguments = parser.parse_args()
    world = World()
    world.reset(0)
    real, ours = read_frame(arguments.real), photograph(world)
    compressed = through_jpeg(ours, 75)
    if arguments.side_by_side:
        panels = np.hstack([real, compressed, ours])
        Image.fromarray(panels.repeat(5, axis=0).repeat(5, axis=1)).save(arguments.side_by_side)

    print(describe_machine("pillow"))
    errors = np.abs(wall_top(real) - wall_top(ours))
    print(f"Top of the wall: at most {errors.max()} pixels off, and exact in {(errors == 0).sum()} of 84 columns")
    for name, frame in (("clean", ours), ("as JPEG", compressed)):
        print(f"Mean absolute difference, {name}: {np.abs(frame.astype(int) - real).mean():.1f} of 255")
    rows = [
        [name, "", "", "", *(colour(frame[patch]) for frame in (real, compressed, ours))]
        for name, patch in PATCHES.items()
    ]
    for theirs, mine in zip(find_bananas(real), find_bananas(ours), strict=True):
        error = np.abs(box(theirs) - box(mine)).max()
        colours = colour(real[theirs]), colour(compressed[mine]), colour(ours[mine])
        rows.append(["banana", box(theirs).tolist(), box(mine).tolist(), error, *colours])
    header = ["Part", "Real top, bottom, left, right", "Ours", "Pixels off", "Real colour", "Ours as JPEG", "Ours"]
    print_table(header, rows)


if __name__ == "__main__":
    main()
