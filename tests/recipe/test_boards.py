"""Boards become planes of flags, centred on the piece that moves."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces

from benchmarks.hard_tasks import Battery, Chase, DeepSea, Game2048, Maze, Snake
from benchmarks.own_tasks import Scheduler, Shop, TicTacToe
from sb3_banana import DoubleDQN, evaluate, make_model
from sb3_banana.recipe import boards
from tests.ddqn.toys import Scripted, assert_paths_agree

SMALL = {"learning_starts": 300, "batch_size": 16, "policy_kwargs": {"net_arch": [16]}, "seed": 0, "novelty": False}
SMALL |= {"gamma": 0.9, "weight_decay": 0}


def slowly_centred(planes, piece, view):
    seen, (y0, x0) = np.zeros((len(planes), *view)), np.argwhere(planes[piece])[0]
    for plane, y, x in np.argwhere(planes):
        seen[plane, np.clip(y - y0 + view[0] // 2, 0, view[0] - 1), np.clip(x - x0 + view[1] // 2, 0, view[1] - 1)] = 1
    for i, j in np.ndindex(view):
        y, x = i + y0 - view[0] // 2, j + x0 - view[1] // 2
        seen[piece, i, j] = not (0 <= y < planes.shape[1] and 0 <= x < planes.shape[2])
    return seen


@pytest.mark.parametrize("seed", range(5))
def test_centring_agrees_with_a_plain_loop(seed):
    draw = np.random.default_rng(seed)
    planes, piece = (draw.random((6, 3, *draw.integers(3, 12, 2))) < 0.1).astype(np.float32), seed % 3
    planes[:, piece] = 0
    planes[range(6), piece, draw.integers(planes.shape[2], size=6), draw.integers(planes.shape[3], size=6)] = 1
    expected = [slowly_centred(each, piece, (5, 7)) for each in planes]
    np.testing.assert_array_equal(boards.centred(th.tensor(planes), piece, (5, 7)), expected)


@pytest.mark.parametrize(
    ("shape", "read_as"),
    [
        ((8, 6), (1, 8, 6)),
        ((3, 7, 7), (3, 7, 7)),
        ((7, 7, 3), (3, 7, 7)),
        ((6, 7, 2), (2, 6, 7)),
        ((2, 6, 7), (2, 6, 7)),
    ],
)
def test_the_channels_may_come_first_or_last(shape, read_as):
    assert boards.find_board(spaces.Box(0, 1, shape))[1].shape == read_as


@pytest.mark.parametrize("codes", [np.arange(1, 5), np.arange(-4, 0), np.arange(6, dtype=np.float32) / 5])
def test_each_code_gets_a_plane_wherever_the_codes_lie(codes):
    extractor = boards.PlanesExtractor(spaces.Box(codes.min(), codes.max(), (6, 7), codes.dtype))
    values = th.tensor(np.resize(codes, (2, 42))).float()
    extractor.fit(values, values, th.zeros(2, 1))
    assert extractor.codes[extractor.codes != boards.UNUSED].tolist() == codes[codes != 0].tolist()


@pytest.mark.parametrize("task", [Chase, Battery, Shop, Scheduler])
def test_coordinates_and_counts_stay_numbers(task):
    assert not isinstance(make_model(task(), **SMALL).q_net.features_extractor, boards.PlanesExtractor)


@pytest.mark.parametrize(
    ("task", "algo", "piece"),
    [
        (Snake, "ddqn", (0, 2)),
        (Snake, "rainbow", (0, 2)),
        (Maze, "ddqn", (1, 1)),
        (Game2048, "ddqn", None),
        (DeepSea, "ddqn", None),
        (TicTacToe, "ddqn", None),
    ],
)
def test_the_piece_is_the_one_that_the_actions_steer_and_both_paths_agree(task, algo, piece):
    # Adam's usual eps would magnify the rounding of gradients that are nearly 0.
    settings = SMALL | {"policy_kwargs": {"net_arch": [16], "optimizer_kwargs": {"eps": 1e-3}}}
    fast, slow = (make_model(task(), algo, fused=fused, **settings).learn(320) for fused in (True, False))
    assert_paths_agree(fast, slow)
    found = fast.q_net_target.features_extractor
    assert (None if found.piece < 0 else (found.channels[found.piece].item(), found.codes[found.piece].item())) == piece


def test_a_late_code_gets_a_plane_and_is_saved(tmp_path):
    model = make_model(Game2048(), **SMALL).learn(320)
    extractor, late = model.q_net.features_extractor, th.full((2, 20), 4096.0)
    before = extractor.codes.clone()
    extractor.fit(late, late, th.zeros(2, 1))
    assert extractor.codes[extractor.codes != before].tolist() == [4096]
    model.save(tmp_path / "model")
    x = model.replay_buffer.sample(8).observations
    assert th.equal(DoubleDQN.load(tmp_path / "model").q_net(x), model.q_net(x))


def test_a_grid_of_measurements_stays_numbers():
    model = make_model(Scripted(observation_space=spaces.Box(0, 50, (5, 5))), **SMALL).learn(320)
    features = model.q_net.features_extractor(model.replay_buffer.sample(200).observations)
    assert features[:, :25].std().item() == pytest.approx(1, abs=0.1) and not features[:, 25:].any()


def test_snake_is_learned():
    model = make_model(Snake(), gamma=0.9, weight_decay=0.1, novelty=False, exploration_steps=3000, seed=0).learn(6000)
    assert evaluate(model, 20, env=Snake()).mean > 3
