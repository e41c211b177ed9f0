"""Which labels of a column get a code, and how later labels are matched to them."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from stagewise.runtime.collective import Collective
from stagewise.runtime.spans import Indices
from stagewise.tables.columns import Label, Labels, Numbers, canonical

# In a column with more labels than bins, a label needs this many rows to be told from the rest.
LEAST_ROWS = 2
MOST_CATEGORIES = 16_383
# With this many labels, mostly of one row each, a column names rows and does not describe them.
LEAST_ID_LABELS = 20
MISSING_WORDS = frozenset(
    ["", "na", "n/a", "#n/a", "#na", "n.a.", "nan", "-nan", "null", "<na>", "nat", "none"]
) | {"missing", "?", "-", "--", "–", "—", "."}
_DECIMAL = re.compile(r"\s*[-+]?\d*[.,]\d+(e[-+]?\d+)?\s*", re.IGNORECASE)


def learn_codes(column: Labels, max_bins: int, shards: Collective) -> dict[Label, int]:
    """Codes from 1 up in order of first appearance, so that a label's spelling never matters.

    Rare labels are left out, to count as unseen ones do: as missing. If values really are missing
    too, the rare labels share a code instead, so that missing values stay a group of their own.
    """
    counts: dict[Any, int] = {}
    for part in shards.gather(_count(column)):
        counts |= part | {label: counts[label] + part[label] for label in counts.keys() & part}
    sizes = np.fromiter(counts.values(), np.int64, len(counts))
    is_id_like = len(sizes) >= LEAST_ID_LABELS and 2 * np.sum(sizes == 1) > sizes.sum()
    common = sizes >= (LEAST_ROWS if is_id_like or len(sizes) > max_bins else 1)
    if common.sum() >= MOST_CATEGORIES:
        common[np.argsort(-sizes, kind="stable")[MOST_CATEGORIES - 1 :]] = False
    has_gaps = any(shards.gather(bool(column.missing().any())))
    codes = np.where(common, np.cumsum(common), (common.sum() + 1) * (has_gaps and common.any()))
    return {label: code for label, code in zip(counts, codes.tolist(), strict=True) if code}


def _count(column: Labels) -> dict[Label, int]:
    size = len(column.labels) + 1
    counts, first = np.bincount(column.codes + 1, minlength=size), np.full(size, len(column.codes))
    np.minimum.at(first, column.codes + 1, np.arange(len(column.codes)))
    order = np.argsort(first[1:])[: np.count_nonzero(counts[1:])]
    tally: dict[Label, int] = {}
    for place, count in zip(order.tolist(), counts[1:][order].tolist(), strict=True):
        label = column.labels[place]
        label = label if type(label) is str else canonical(label)
        tally[label] = tally.get(label, 0) + count
    return tally


def apply_codes(column: Labels, codes: Mapping[Label, int]) -> Indices:
    """Each row's code, which is 0 for a missing or an unseen label."""
    if len(column.labels) > len(column.codes):
        column = column.used()
    labels = [label if type(label) is str else canonical(label) for label in column.labels]
    found = np.array([codes.get(label, 0) for label in labels], np.int32)
    if not found.all():
        present = np.bincount(column.codes + 1, minlength=len(labels) + 1)[1:] > 0
        unmatched = np.flatnonzero(present & (found == 0))
        found[unmatched] = _match_across_types([labels[place] for place in unmatched], codes)
    return column.spread(found, np.int32(0))


def _match_across_types(labels: list[Label], codes: Mapping[Label, int]) -> list[int]:
    """Let 7 and "7" meet. But a 7 that may have been read from "007" has lost its label."""
    texts = [label for label in codes if isinstance(label, str)]
    takes_numbers = len(texts) < len(codes) or all(str(_as_number(text)) == text for text in texts)
    matches = []
    for label in labels:
        if isinstance(label, str):
            number = _as_number(label) if len(texts) < len(codes) else None
            matches.append(0 if number is None else codes.get(number, 0))
        elif takes_numbers or str(label) in codes:
            matches.append(codes.get(str(label), 0))
        else:
            raise ValueError(
                f"it held text such as {texts[0]!r} in training, but now holds {label!r}"
            )
    return matches


def _as_number(label: Any) -> float | None:
    text = str(label).strip().lower()
    if text in MISSING_WORDS:
        return np.nan
    try:
        return (
            int(text)
            if text.lstrip("+-").isdecimal()
            else float({"true": 1, "false": 0}.get(text, text))
        )
    except ValueError:
        return None


def parse_numbers(column: Labels) -> Numbers:
    """Numbers that are held as text or as categories."""
    column = column.used()
    numbers = [_as_number(label) for label in column.labels]
    if None in numbers:
        place = numbers.index(None)
        row = int(np.argmax(column.codes == place))
        raise ValueError(f"it should hold numbers, but row {row} holds {column.labels[place]!r}")
    if all(isinstance(number, int) and abs(number) < 2**63 for number in numbers):
        return Numbers(column.spread(np.array(numbers, np.int64), 0), column.missing())
    return Numbers(column.spread(np.array(numbers, np.float64), np.nan))


def looks_measured(column: Labels) -> bool:
    """Whether labels are really measurements, which one stray word or a decimal comma made text."""
    sample = column.labels[:1000]
    decimals = sum(
        bool(_DECIMAL.fullmatch(label))
        if isinstance(label, str)
        else isinstance(label, float) and label % 1 > 0
        for label in sample
    )
    return len(sample) > LEAST_ID_LABELS and 2 * decimals >= len(sample) and not column.is_declared
