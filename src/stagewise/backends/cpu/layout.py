"""Arranging features into tiles and blocks, as `kernels.workspace` describes them."""

from itertools import groupby

import numpy as np

from stagewise.kernels.codes import BLOCK_ROWS, Codes, padded
from stagewise.kernels.histogram import lay_out_task
from stagewise.kernels.workspace import (
    BIN_WORDS,
    BLOCK,
    BLOCK_WORDS,
    LANES,
    TILE,
    Blocks,
    Layout,
    Tiles,
)
from stagewise.runtime.spans import IntegerMatrix, Integers, aligned_zeros
from stagewise.runtime.team import Team
from stagewise.tables.binning import Binning


def build_layout(
    codes: Codes, row_count: int, binning: Binning, varying: Integers, team: Team
) -> Layout:
    tiles, features = _make_tiles(codes.widths, binning, varying)
    blocks = _make_blocks(tiles, padded(row_count))
    layout = Layout(
        codes=codes,
        bin_counts=binning.bin_counts,
        tiles=tiles,
        blocks=blocks,
        features=features,
        varying=varying,
        row_words=aligned_zeros(int(blocks["stride"].sum()) * padded(row_count) + 1, np.int64),
        row_count=row_count,
    )
    team.run(lay_out_task, layout, padded(row_count) // BLOCK_ROWS)
    return layout


def _make_tiles(
    widths: Integers, binning: Binning, varying: Integers
) -> tuple[Tiles, IntegerMatrix]:
    """Like features share a tile, which is as tall as the tallest of them."""
    counts, categorical = binning.bin_counts, binning.categorical
    order = varying[np.lexsort((-counts[varying], categorical[varying], widths[varying]))]
    groups = []
    for _, alike in groupby(order.tolist(), widths.__getitem__):
        members = list(alike)
        groups += [members[first : first + LANES] for first in range(0, len(members), LANES)]
    features = np.array([group + group[:1] * (LANES - len(group)) for group in groups])
    tiles = np.zeros(len(groups), TILE)
    tiles["lanes"] = [len(group) for group in groups]
    tiles["width"] = widths[features[:, 0]]
    tiles["height"] = counts[features].max(axis=1) + 1
    tiles["start"] = (np.cumsum(tiles["height"]) - tiles["height"]) * BIN_WORDS
    tiles["categorical"] = categorical[features] @ (1 << np.arange(LANES))
    return tiles, features


def _make_blocks(tiles: Tiles, rows: int) -> Blocks:
    blocks, start = [], 0
    for width in (1, 2):
        alike, size = np.flatnonzero(tiles["width"] == width), BLOCK_WORDS // width
        for first in alike[::size]:
            members = tiles[first : min(first + size, alike[-1] + 1)]
            members["word"] = np.arange(len(members)) * width
            words = len(members) * width
            stride = 1 << (words - 1).bit_length()  # So that no row straddles two cache lines.
            lanes, cells = members["lanes"].sum(), members["height"].sum() * LANES
            blocks.append((start, stride, words, lanes, first, first + len(members), cells))
            start += stride * rows
    return np.array(blocks, BLOCK)
