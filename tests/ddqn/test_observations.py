"""Any small observation trains on the fused path, and ``predict`` takes it as the environment gives it."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from sb3_banana import DoubleDQN, Rainbow, ReadableObservation
from tests.ddqn.toys import Scripted, assert_paths_agree

KINDS = {
    "Tuple": spaces.Tuple([spaces.Discrete(32), spaces.Discrete(2)]),
    "from 5": spaces.Discrete(3, start=5),
    "wide one-hot": spaces.Discrete(300),
    "sparse board": spaces.MultiDiscrete([60, 50, 40]),
    "lone number": spaces.Box(0, 9, ()),
    "table": spaces.MultiDiscrete([[2, 3], [4, 5]], start=[[1, 0], [0, -2]]),
    "nested": spaces.Dict(a=spaces.Dict({"b.c": spaces.Box(0, 1, (2, 2))}), d=spaces.Tuple([spaces.MultiBinary(3)])),
    "grid and text": spaces.Dict(image=spaces.Box(0, 255, (7, 7, 3), np.uint8), mission=spaces.Text(9)),
    "awkward keys": spaces.Dict({"items": spaces.Discrete(3), "a.b": spaces.Box(0, 1, (2,))}),
    "odd parts": spaces.Dict(t=spaces.Box(0, 1, ()), u=spaces.MultiDiscrete([[2, 3], [4, 5]])),
    "half precision": spaces.Box(0, 1, (3,), np.float16),
}


def make(space, cls=DoubleDQN, **settings):
    settings = {"learning_starts": 10, "batch_size": 8, "buffer_size": 99, "seed": 0, "scaling": True, **settings}
    return cls("auto", Scripted(scores=(5.0,), observation_space=space), policy_kwargs={"net_arch": [9]}, **settings)


@pytest.mark.filterwarnings("ignore:.*length of a multi-dimensional")
@pytest.mark.parametrize("cls", [DoubleDQN, Rainbow])
@pytest.mark.parametrize("kind", KINDS)
def test_both_paths_learn_alike_and_the_saved_model_takes_raw_observations(kind, cls, tmp_path):
    # After Rainbow's support has first grown, rounding decides the greedy action, and so where returns are cut.
    fast, slow = (make(KINDS[kind], cls, fused=fused, cut_returns=False).learn(60) for fused in (True, False))
    assert_paths_agree(fast, slow)
    fast.save(tmp_path / "model")
    loaded, env = cls.load(tmp_path / "model"), fast.get_env()
    for seed in range(5):
        env.seed(seed)
        expected = fast.predict(env.reset(), deterministic=True)[0][0]
        action = loaded.predict(Scripted(observation_space=KINDS[kind]).reset(seed=seed)[0], deterministic=True)[0]
        assert (action.shape, action) == ((), expected)
    cls.load(tmp_path / "model", Scripted(observation_space=KINDS[kind])).learn(5)


def test_a_dict_that_starts_with_a_discrete_part_trains_in_torch():
    assert make(KINDS["Tuple"], fused=False, exploration_initial_eps=0.1).learn(30)._n_updates == 6


def test_text_is_left_out_with_a_line_that_says_so(capsys):
    make(KINDS["grid and text"])
    assert "Leaving out of the observations, as text: mission" in capsys.readouterr().out


@pytest.mark.parametrize("space", [spaces.Text(3), spaces.Sequence(spaces.Discrete(2))])
def test_what_holds_no_fixed_numbers_is_refused(space):
    with pytest.raises(ValueError, match="A DQN needs"):
        make(space)


def test_auto_chooses_a_cnn_for_pictures():
    assert make(spaces.Box(0, 255, (36, 36, 1), np.uint8)).policy_class.__name__ == "CnnPolicy"


def test_keys_that_would_get_the_same_name_are_both_kept():
    whole = spaces.Dict({"pos.x": spaces.Discrete(2), "pos_x": spaces.Discrete(3)})
    env = gym.wrappers.TransformObservation(gym.make("CartPole-v1"), lambda _: {"pos.x": 1, "pos_x": 2}, whole)
    assert ReadableObservation(env).reset()[0] == {"pos_x": 1, "_pos_x": 2}


def test_a_table_of_tuples_is_refused_since_it_could_be_read_either_way():
    model, hands = DoubleDQN("MlpPolicy", "Blackjack-v1", seed=0), [(20, 1, 0), (4, 9, 1), (1, 0, 1)]
    singly = [model.predict(hand, deterministic=True)[0] for hand in hands]
    assert model.predict(tuple(zip(*hands, strict=True)), deterministic=True)[0].tolist() == singly
    assert model.predict(np.array(hands[0]), deterministic=True)[0] == singly[0]
    for table in (hands, np.array(hands)):
        with pytest.raises(ValueError, match="as a tuple of their parts"):
            model.predict(table)
