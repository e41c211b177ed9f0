"""Single kernels against NumPy. `test_machines` runs these again."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from stagewise.kernels import maths
from stagewise.kernels.sorting import SORT_SPARE, order_key, sort
from stagewise.runtime.collective import Collective
from stagewise.runtime.team import Team
from stagewise.tables import quantiles
from stagewise.tables.binning import Binning, encode
from stagewise.tables.features import Features
from stagewise.tables.quantiles import find_bins

columns = arrays(
    np.float64, st.integers(1, 600), elements=st.floats() | st.integers(-3, 3).map(float)
)


def binned(matrix, max_bins):
    features = Features.from_matrix(matrix)
    binning = find_bins(features, np.full(matrix.shape[1], -1), max_bins, 0, Team(1), Collective())
    codes = encode(features, binning, None, Team(1), Collective())
    return binning, np.stack(
        [codes.run(column, len(matrix)) for column in range(matrix.shape[1])], 1
    )


def test_exp_and_log():
    values = np.linspace(-690, 690, 100_001)
    np.testing.assert_allclose(maths.exp(values), np.exp(values), rtol=1e-12)
    np.testing.assert_allclose(maths.log(np.exp(values)), values, atol=1e-12)


def test_draws_are_uniform_and_unrelated():
    first, second = (maths.draw(key, np.arange(100_000)) / 2.0**63 for key in (0, 1))
    assert np.abs(np.histogram(first, 10, (0, 1))[0] - 10_000).max() < 400
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.015
    assert abs(np.corrcoef(first[1:], first[:-1])[0, 1]) < 0.015


@given(arrays(np.int64, st.integers(0, 200)))
def test_sort(keys):
    expected = np.sort(keys)
    sort(keys, np.empty(len(keys) + SORT_SPARE, np.int64), 0)
    np.testing.assert_array_equal(keys, expected)


@given(st.floats(allow_nan=False), st.floats(allow_nan=False))
def test_keys_compare_as_floats_do(first, second):
    keys = order_key(np.array([first, second, np.nan]))
    assert (keys[0] < keys[1], keys[0] == keys[1]) == (first < second, first == second)
    assert keys[2] < keys[0]


@given(columns, st.sampled_from([2, 5, 255, 1000]))
def test_codes_follow_the_edges(values, max_bins):
    binning, codes = binned(values[:, None], max_bins)
    edges, distinct = binning.edges[1:], np.unique(values[~np.isnan(values)])
    expected = np.where(np.isnan(values), 0, np.searchsorted(edges, values) + 1)
    np.testing.assert_array_equal(codes[:, 0], expected)
    assert len(edges) < max_bins
    if len(distinct) <= max_bins:
        assert len(np.unique(expected[expected > 0])) == len(distinct)


@given(
    st.lists(st.floats(allow_nan=False), max_size=40),
    st.sampled_from([0, 1e-310, 1, 1e9]),
    st.sampled_from([0, 1, 9, 150]),
)
def test_guides_lead_to_the_right_bin(odd, centre, skew):
    spread = np.random.default_rng(0).normal(size=300)
    edges = np.unique([*odd, *(centre + np.sinh(skew * spread))])
    binning = Binning.from_edges([edges], np.array([-1]))
    with np.errstate(over="ignore"):
        values = np.concatenate([edges, *(np.nextafter(edges, end) for end in (-np.inf, np.inf))])
    values = np.append(values, [-np.inf, np.inf, -0.0, np.nan])
    codes = encode(Features.from_matrix(values[:, None]), binning, None, Team(1), Collective())
    expected = np.where(np.isnan(values), 0, np.searchsorted(edges, values) + 1)
    np.testing.assert_array_equal(codes.run(0, len(values)), expected)


@given(st.lists(st.floats(allow_nan=False), max_size=40), st.sampled_from("CF"))
def test_float32s_find_their_bins_among_float64_edges(odd, order):
    edges = np.unique([*odd, 0.1])
    binning = Binning.from_edges([edges, edges], np.array([-1, -1]))
    with np.errstate(over="ignore"):
        near = np.append(edges, [-np.inf, np.inf, -0.0, np.nan]).astype(np.float32)
        near = np.concatenate([near, *(np.nextafter(near, end) for end in (-np.inf, np.inf))])
    values = np.resize(near, (300, 2)).copy(order)
    codes = encode(Features.from_matrix(values), binning, None, Team(1), Collective())
    expected = np.where(np.isnan(values), 0, np.searchsorted(edges, values.astype(float)) + 1)
    np.testing.assert_array_equal([codes.run(0, 300), codes.run(1, 300)], expected.T)


@pytest.mark.parametrize(
    "dtype", ["f2", "f4", "f8", ">f8", "i1", "i2", "i4", "i8", "u1", "u4", "u8", "?"]
)
def test_every_type_and_layout_is_read_alike(dtype):
    matrix = np.random.default_rng(0).integers(0, 2 if dtype == "?" else 99, (700, 90))
    typed, expected = matrix.astype(dtype), binned(matrix.astype(float), 255)[1]
    for each in (
        typed,
        np.asfortranarray(typed),
        typed[::-1, ::-1].copy()[::-1, ::-1],
        typed.repeat(2, 1)[:, ::2],
    ):
        np.testing.assert_array_equal(binned(each, 255)[1], expected)


def test_a_value_outside_the_sample_still_gets_its_own_bin(monkeypatch):
    monkeypatch.setattr(quantiles, "LARGEST_SAMPLE", 5000)
    values = np.zeros((300_000, 1))
    values[np.arange(20) * 997, 0] = np.arange(1, 21)
    np.testing.assert_array_equal(binned(values, 255)[0].edges[1:], np.arange(20) + 0.5)


def test_a_common_value_does_not_use_up_the_bins():
    values = np.random.default_rng(0).normal(size=(10_000, 1))
    values[:8000] = 0
    sizes = np.sort(np.bincount(binned(values, 200)[1][:, 0])[1:])
    assert sizes[-1] == 8000 and len(sizes) >= 198 and sizes[-2] < 20


@given(arrays(np.float64, 50, elements=st.floats(-1e100, 1e100)))
def test_exact_sums_ignore_order(values):
    total = Collective().exact_sum(values)
    assert total == Collective().exact_sum(values[::-1])
    assert total == pytest.approx(values.sum(), abs=1e-14 * np.abs(values).sum() + 1e-300)
