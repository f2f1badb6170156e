"""Philox4x32-10, from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3" (2011)."""

from ..simd.vector import Vector

_ROUNDS = 10
_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
LOW_WORD = 0xFFFFFFFF

Words = tuple[Vector, Vector, Vector, Vector]


def philox(counter: Words, key: tuple[Vector, Vector]) -> Words:
    """Each word is the low half of a uint64 lane, whose high half is ignored, in and out.

    In that form one instruction multiplies, and a round needs no shuffles.
    """
    c0, c1, c2, c3 = counter
    for completed in range(_ROUNDS):
        k0, k1 = (word + completed * step for word, step in zip(key, _KEY_STEPS, strict=True))
        first, second = (c0 & LOW_WORD) * _MULTIPLIERS[0], (c2 & LOW_WORD) * _MULTIPLIERS[1]
        c0, c1, c2, c3 = second >> 32 ^ c1 ^ k0, second, first >> 32 ^ c3 ^ k1, first
    return c0, c1, c2, c3
