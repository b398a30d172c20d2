"""Unity's random number generator, Marsaglia's xorshift128, so that a seed gives the real player's layouts."""

import numpy as np

from sb3_banana.jit import compiled

WORD = 0xFFFFFFFF
MANTISSA = 0x7FFFFF


def seeded_generator(seed: int) -> np.ndarray:
    """The generator's four words. As in the player, only the low 32 bits of the seed count."""
    words = [seed & WORD]
    for _ in range(3):
        words.append((words[-1] * 1812433253 + 1) & WORD)
    return np.array(words, dtype=np.int64)


@compiled
def next_word(generator: np.ndarray) -> int:
    oldest, newest = generator[0], generator[3]
    mixed = (oldest ^ (oldest << 11)) & WORD
    generator[0], generator[1], generator[2] = generator[1], generator[2], newest
    generator[3] = newest ^ (newest >> 19) ^ mixed ^ (mixed >> 8)
    return generator[3]


@compiled
def uniform(generator: np.ndarray, low: float, high: float) -> float:
    """``Random.Range`` for real numbers, which runs from ``high`` down to ``low``."""
    share = (next_word(generator) & MANTISSA) / MANTISSA
    return low * share + high * (1.0 - share)
