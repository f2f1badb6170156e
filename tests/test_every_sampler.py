"""What holds for every sampler, run from its record: its law, and reproducibility."""

import itertools
import zlib

import numpy as np
import pytest
from scipy import stats

from gradwire.ops import OPS
from gradwire_service import LocalClient
from tests.laws import SIGNIFICANCE, assert_uncorrelated, fit
from tests.records import SAMPLERS, first_output, stacked

every_sampler = pytest.mark.parametrize("name", SAMPLERS)
wide_floats = pytest.mark.parametrize("dtype", ["float32", "float64"])
DRAWS = 400_000


def scalar_draws(gw, name, parameters=None, **options):
    """One number for each draw."""
    draws = first_output(getattr(gw, name)(*parameters or SAMPLERS[name].cases[1], **options))
    return draws[:, 0] if draws.ndim == 2 else draws


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        (name, dtype)
        for name in SAMPLERS
        for dtype in (
            [OPS[name].dtype] if OPS[name].dtype else ["bfloat16", "float16", "float32", "float64"]
        )
    ],
)
def test_goodness_of_fit(local, name, dtype):
    for parameters in SAMPLERS[name].cases:
        seed = zlib.crc32(repr(parameters).encode())
        draws = scalar_draws(local, name, parameters, seed=seed, size=DRAWS, dtype=dtype)
        assert draws.dtype == dtype
        law = SAMPLERS[name].law(*parameters)
        assert fit(draws, law, rounds_down=name == "uniform") > SIGNIFICANCE, parameters


def test_the_fit_catches_planted_biases(local):
    normal = local.normal(seed=0, size=DRAWS)
    for biased in (normal + 0.02, normal * 1.02, normal.clip(-3.5, 3.5)):
        assert fit(biased, stats.norm()) < SIGNIFICANCE
    assert fit(local.poisson(10.05, seed=0, size=DRAWS), stats.poisson(10)) < SIGNIFICANCE


@every_sampler
@wide_floats
@pytest.mark.parametrize("offset", [0, 2**32 - 1001, 2**64 - 700_000])
def test_bits_depend_on_neither_threads_nor_cuts(local, name, dtype, offset):
    count = 600_003 if offset == 0 else 9001
    inputs = SAMPLERS[name].inputs(1, count, dtype)
    whole = stacked(getattr(local, name)(**inputs, seed=2**64 - 1, offset=offset))
    cuts = [0, 1, 2, 5, 38, 2087, count // 2, count]
    for threads, (start, stop) in zip(itertools.cycle([1, 3]), itertools.pairwise(cuts)):
        part = {key: tensor[start:stop] for key, tensor in inputs.items()}
        method = getattr(LocalClient(threads=threads), name)
        result = method(**part, seed=2**64 - 1, offset=offset + start)
        np.testing.assert_array_equal(stacked(result), whole[start:stop])


@every_sampler
@wide_floats
def test_a_draw_ignores_its_neighbours_parameters(local, name, dtype):
    method, inputs = getattr(local, name), SAMPLERS[name].inputs(2, 6, dtype)
    picked = np.random.default_rng(3).integers(6, size=5000)
    mixed = stacked(method(**{key: tensor[picked] for key, tensor in inputs.items()}, seed=4))
    for item in range(6):
        alike = stacked(method(**{k: t[item] for k, t in inputs.items()}, seed=4, size=5000))
        np.testing.assert_array_equal(mixed[picked == item], alike[picked == item])


@every_sampler
def test_positions_past_two_to_the_64_go_on_without_repeating(local, name):
    def draws(offset, size):
        return scalar_draws(local, name, seed=5, offset=offset, size=size)

    across = draws(2**64 - 100, 3000)
    np.testing.assert_array_equal(across[99:], draws(2**64 - 1, 2901))
    assert_uncorrelated(across[100:], draws(0, 2900))
    assert_uncorrelated(draws(2**63, 2900), draws(0, 2900))


@every_sampler
@wide_floats
def test_neighbours_and_consecutive_seeds_are_uncorrelated(local, name, dtype):
    first, second = (scalar_draws(local, name, seed=s, size=100_000, dtype=dtype) for s in (6, 7))
    assert_uncorrelated(first, second)
    spread = abs(first - np.median(first))
    for lag in (1, 2, 4, 32):
        assert_uncorrelated(first[lag:], first[:-lag])
        assert_uncorrelated(spread[lag:], spread[:-lag])


def test_ops_with_one_seed_are_independent(local):
    draws = [scalar_draws(local, name, seed=8, size=20_000) for name in SAMPLERS]
    for first, second in itertools.combinations(draws, 2):
        assert_uncorrelated(first, second)
