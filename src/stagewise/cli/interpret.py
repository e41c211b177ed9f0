"""Deciding what a column of text means, and reading it as that."""

import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NoReturn

import polars as pl

from stagewise.cli import dates, numbers
from stagewise.cli.cells import Cells
from stagewise.tables.categories import MISSING_WORDS
from stagewise.tables.meaning import Meaning

# Among labels, words such as "none" and "?" say something, and only these mean no value.
MISSING_LABELS = ["", "na", "n/a", "#n/a", "#na", "nan", "null", "<na>"]
SPREADSHEET_ERRORS = ["#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"]
WITH_UNIT = r"^[-+]?[\d.,' ]*\d ?[\p{L}°%][\p{L}°/²³. ]*\d?$"
PLAIN_GAPS = ["", "NA", "NULL", "null", "None", "?"]  # As programs write them.
SAMPLE_ROWS = 2000


@dataclass(frozen=True)
class Convention:
    """Two ways to read the same text, and the option that picks one."""

    what: str
    option: str
    choices: tuple[str, str]
    parse: Callable[[pl.Series, str], pl.Series]


DECIMAL = Convention("a number", "decimal", ("point", "comma"), numbers.parse)
DATES = Convention("a date", "dates", ("day-first", "month-first"), dates.parse)


class Interpreter:
    def __init__(
        self,
        cells: Cells,
        decimal: str | None,
        order: str | None,
        missing: Sequence[str],
        settled: dict[int, str],
    ) -> None:
        """`settled` is the convention that each column has shown, in this batch or an earlier."""
        self.cells, self.given, self.settled = cells, {DECIMAL: decimal, DATES: order}, settled
        self.missing = [word.strip().lower() for word in missing] + SPREADSHEET_ERRORS
        self.text, self.evidence = cache(self._text), cache(self._evidence)

    def guess(self, place: int, as_labels: str) -> pl.Series:
        """The column as numbers, truth values, times or labels, whichever it plainly holds.

        `as_labels` is the option that makes it labels, for a message about a doubt.
        """
        plain, remedy = self._plain_numbers(place), f", or {as_labels} if the column holds labels"
        if plain is not None and not _are_codes(self.cells.columns[place]):
            return plain
        text = self.text(place)
        sample = _sample(text)
        if _are_truths(sample) and _are_truths(text):
            return text.str.to_lowercase() == "true"
        if _mostly(sample.str.contains(dates.MOMENT)):
            return self._read(place, DATES, remedy)
        if (
            sample.str.contains(dates.TIME_OF_DAY).all()
            and (clock := dates.parse_clock(text)).count() == text.count()
        ):
            return clock
        if _mostly(_is_number(sample)) and _is_numeric(text):
            return self._read(place, DECIMAL, remedy)
        if _have_units(sample):
            problem = f"a number with a unit. Remove the units, or pass {as_labels}"
            self._refuse(place, text.str.contains(WITH_UNIT), problem)
        return self.labels(place)

    def read_as(self, place: int, meaning: Meaning) -> pl.Series:
        """The column as a model has learned it."""
        if meaning.kind == "number" or meaning.other:
            return self.numbers(place)
        if meaning.kind == "datetime":
            return self._read(place, DATES)
        if meaning.kind == "time":
            return self._whole(place, dates.parse_clock(self.text(place)), "a time of day")
        return self.labels(place, [label for label in meaning.codes if isinstance(label, str)])

    def numbers(self, place: int) -> pl.Series:
        plain = self._plain_numbers(place)
        return self._read(place, DECIMAL) if plain is None else plain

    def labels(self, place: int, known: Sequence[str] = ()) -> pl.Series:
        """Tidied labels. One that a model knows is taken as the model spells it, even "NA"."""
        raw, spellings = self.cells.text(place), pl.Series(known, dtype=pl.String)
        distinct = raw.unique()
        tidy = _tidy(distinct)
        labels = _without(tidy, MISSING_LABELS + self.missing)
        if known:
            labels = self._as_known(place, labels, spellings)
        respelled = (
            tidy.replace_strict(dict(zip(_tidy(spellings), known, strict=True)), default=labels)
            if known
            else labels
        )
        exact = pl.when(distinct.is_in(list(known))).then(distinct).otherwise(respelled)
        return raw.replace_strict(distinct, pl.select(exact).to_series(), return_dtype=pl.String)

    def _as_known(self, place: int, labels: pl.Series, known: pl.Series) -> pl.Series:
        """An unseen label that is just one known label, typed another way, is that label."""
        folded = _fold(known)
        is_clear = folded.is_unique()
        read = _fold(labels).replace_strict(
            folded.filter(is_clear), known.filter(is_clear), default=labels
        )
        is_changed = _tidy(read) != labels
        for typed, meant in zip(
            labels.filter(is_changed)[:1], read.filter(is_changed), strict=False
        ):
            name = self.cells.names[place]
            print(f"stagewise: took {typed!r} in {name!r} for {meant!r}", file=sys.stderr)
        return read

    def _text(self, place: int) -> pl.Series:
        text = numbers.in_ascii(self.cells.text(place).str.strip_chars())
        return _without(text, [*MISSING_WORDS, *self.missing])

    @cached_property
    def _floats(self) -> pl.DataFrame:
        """All columns at once, so that Polars can use its threads."""
        return pl.DataFrame(self.cells.columns).select(pl.all().cast(pl.Float64, strict=False))

    def _plain_numbers(self, place: int) -> pl.Series | None:
        """The quick way, for numbers that a program wrote."""
        raw, choice = self.cells.columns[place], self.settled.get(place, self.given[DECIMAL])
        if choice == "comma" or len(self.missing) > len(SPREADSHEET_ERRORS):
            return None
        if raw.dtype.is_float():
            self.settled[place] = "point"
            return raw
        values = numbers.cast(raw, self._floats.to_series(place))
        if values.has_nulls():
            if not raw.filter(values.is_null()).is_in(PLAIN_GAPS).all():
                return None
            raw = raw.filter(values.is_not_null())
        if _could_be_thousands(raw):
            return None
        if (
            place not in self.settled
            and values.dtype.is_float()
            and (values.floor() < values).any()
        ):
            self.settled[place] = "point"
        return values

    def _read(self, place: int, convention: Convention, remedy: str = "") -> pl.Series:
        text, what = self.text(place), convention.what
        choice = self.given[convention] or self.settled.get(place)
        if convention is DECIMAL:
            text = text.str.replace(r"(?i)^true$", "1").str.replace(r"(?i)^false$", "0")
        if choice:
            return self._whole(
                place,
                convention.parse(text, choice),
                f"{what} with --{convention.option} {choice}",
                remedy,
            )
        first, second = (convention.parse(text, choice) for choice in convention.choices)
        if first.equals(second) or max(first.count(), second.count()) < text.count():
            return self._whole(place, max(first, second, key=pl.Series.count), what, remedy)
        if first.count() != second.count():
            choice = convention.choices[second.count() > first.count()]
        elif not (choice := self.evidence(convention)) and convention is DECIMAL:
            is_doubtful = text.str.contains(",").any() or numbers.may_be_grouped(
                text, self.cells.separator
            )
            choice = None if is_doubtful else "point"
        if choice:
            self.settled[place] = choice
            return first if choice == convention.choices[0] else second
        options = " or ".join(f"--{convention.option} {choice}" for choice in convention.choices)
        return self._refuse(
            place, first != second, f"which can be read in two ways: pass {options}"
        )

    def _evidence(self, convention: Convention) -> str | None:
        """The choice that the file's other columns leave no doubt about."""
        shown = set()
        for place in range(len(self.cells.columns)):
            sample = _sample(self.text(place))
            fitting = [
                each
                for each in convention.choices
                if not convention.parse(sample, each).has_nulls()
            ]
            shown |= set(fitting) if len(fitting) == 1 else set()
        return shown.pop() if len(shown) == 1 else None

    def _whole(self, place: int, values: pl.Series, what: str, remedy: str = "") -> pl.Series:
        failed = values.is_null() & self.text(place).is_not_null()
        if failed.any():
            advice = "Correct it, or pass --missing if it stands for no value"
            self._refuse(place, failed, f"which is not {what}. {advice}{remedy}")
        return values

    def _refuse(self, place: int, where: pl.Series, problem: str) -> NoReturn:
        first = int(where.arg_true()[0])
        value = self.cells.text(place)[first][:60]
        raise ValueError(
            f"column {self.cells.names[place]!r} holds {value!r} "
            f"in row {self.cells.rows[first]}, {problem}"
        )


def _sample(text: pl.Series) -> pl.Series:
    present = text.drop_nulls()
    return present.gather_every(len(present) // SAMPLE_ROWS + 1)


def _mostly(flags: pl.Series) -> bool:
    return 2 * flags.sum() > len(flags)


def _is_number(text: pl.Series) -> pl.Series:
    return numbers.parse(text, "point").is_not_null() | numbers.parse(text, "comma").is_not_null()


def _are_truths(text: pl.Series) -> bool:
    return text.drop_nulls().str.to_lowercase().is_in(["true", "false"]).all()


def _are_codes(text: pl.Series) -> bool:
    """Whether digits are labels such as 007: padded to one width, or too often to be a slip."""
    if text.dtype.is_float():
        return False
    padded = not text.head(100).str.contains("[.,]").any() and text.str.contains(r"^0\d+$").sum()
    if not padded or text.str.contains("[.,]").any():
        return False
    lengths = text.filter(~text.is_in(PLAIN_GAPS)).str.len_bytes()
    return 20 * padded > len(lengths) or lengths.n_unique() == 1


def _is_numeric(text: pl.Series) -> bool:
    """Whether what is no number here is a slip, and not a label among labels made of digits."""
    is_number = _is_number(text)
    found, strays = text.filter(is_number), text.filter(~is_number)
    are_rare = len(strays) <= max(2, len(found) // 20)
    are_few_words = strays.n_unique() <= 5 and found.n_unique() > 10
    are_slips = len(found) >= 3 and (
        are_rare or are_few_words or _mostly(found.str.contains("[.,]"))
    )
    return (strays.is_empty() or are_slips) and not _are_codes(found)


def _have_units(sample: pl.Series) -> bool:
    amounts, units = sample.str.extract(r"([\d.,]+)"), sample.str.extract(r"(\D+\d?)$")
    return (
        _mostly(sample.str.contains(WITH_UNIT))
        and amounts.n_unique() > 20
        and units.n_unique() <= 3
    )


def _could_be_thousands(text: pl.Series) -> bool:
    return (
        text.head(20).str.contains(numbers.LIKE_THOUSANDS).all()
        and text.str.contains(".", literal=True).any()
        and text.str.contains(numbers.LIKE_THOUSANDS).all()
    )


def _without(text: pl.Series, words: Iterable[str]) -> pl.Series:
    return pl.select(pl.when(~text.str.to_lowercase().is_in(list(words))).then(text)).to_series()


def _fold(text: pl.Series) -> pl.Series:
    return text.str.normalize("NFKC").str.to_lowercase().str.strip_chars().str.strip_suffix(".")


def _tidy(text: pl.Series) -> pl.Series:
    text = text.str.strip_chars().str.normalize("NFC").str.replace_all("\r\n?", "\n")
    return pl.select(
        pl.when(text.str.contains(r"^\d+$")).then(numbers.in_ascii(text)).otherwise(text)
    ).to_series()
