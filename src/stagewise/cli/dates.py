"""Dates and times of day as people write them."""

import polars as pl

_CLOCK = r"\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[AaPp][Mm])?"
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[A-Za-z]*\.?"
_DATE = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d{4}[-/]\d\d|\d\d?[-/.]\d\d?[-/.](?:\d{4}|\d\d)|\d{4}年\d\d?月\d\d?日"
    rf"|\d\d?(?:st|nd|rd|th|\.)?[- /]?{_MONTH}[-, /]*(?:\d{{4}}|\d\d)"
    rf"|{_MONTH} \d\d?(?:st|nd|rd|th)?,? \d{{4}}"
)
_ZONE = r"Z|UTC|GMT|[-+]\d\d(?::?\d\d)?"
_WEEKDAY = r"(?:(?i:mon|tue|wed|thu|fri|sat|sun)[A-Za-z]*,? )?"
MOMENT = rf"^{_WEEKDAY}(?<date>{_DATE})(?:(?:T|,? +)(?<clock>{_CLOCK}) ?(?<zone>{_ZONE})?)?$"
TIME_OF_DAY = rf"^{_CLOCK}$"
_NUMERIC_ORDERS = {"day-first": "%d %m", "month-first": "%m %d"}


def parse_clock(text: pl.Series) -> pl.Series:
    text = (
        text.str.replace(",", ".")
        .str.replace(r"^(\d+:\d\d)( ?[AaPp]|$)", "${1}:00${2}")
        .str.replace(" ", "")
    )
    formats = ("%H:%M:%S%.f", "%I:%M:%S%.f%p")
    return pl.select(
        pl.coalesce(text.str.to_time(each, strict=False) for each in formats)
    ).to_series()


def parse(text: pl.Series, order: str) -> pl.Series:
    """Moments, in UTC if they carry a zone; null where a value is none in that order of parts."""
    parts = text.str.extract_groups(MOMENT).struct.unnest()
    clock = parse_clock(parts["clock"].fill_null("0:00"))
    moments = pl.select(
        pl.lit(_parse_date(parts["date"], order)).dt.combine(pl.lit(clock), "us")
    ).to_series()
    if not parts["zone"].count():
        return moments
    offset = (
        parts["zone"]
        .str.replace(r"^[ZUG].*", "+00")
        .str.replace(":", "")
        .str.pad_end(5, "0")
        .cast(pl.Int64)
    )
    minutes = offset.sign() * (offset.abs() // 100 * 60 + offset.abs() % 100)
    return (moments - (minutes * 60_000_000).cast(pl.Duration("us"))).dt.replace_time_zone("UTC")


def _parse_date(text: pl.Series, order: str) -> pl.Series:
    is_dotted = text.str.contains(r"^\d\d?\.\d")  # 31.01.2024 is day-first wherever it is used.
    words = text.str.replace(r"(\d)(st|nd|rd|th)", "${1}").str.replace(
        r"([A-Za-z]{3})[A-Za-z]*", " ${1} "
    )
    words = (
        words.str.replace_all(r"[-/., 年月日]+", " ")
        .str.strip_chars()
        .str.replace(r"^(\d{4} \d\d)$", "${1} 1")
    )

    def read(*formats: str) -> pl.Expr:
        return pl.coalesce(words.str.to_date(each, strict=False) for each in formats)

    def read_year_last(year: str) -> pl.Expr:
        either = read(f"{_NUMERIC_ORDERS[order]} {year}", f"%d %b {year}", f"%b %d {year}")
        return pl.when(is_dotted).then(read(f"%d %m {year}")).otherwise(either)

    year_last = (
        pl.when(words.str.contains(r"\d{4}$"))
        .then(read_year_last("%Y"))
        .otherwise(read_year_last("%y"))
    )
    return pl.select(
        pl.when(words.str.contains(r"^\d{4}")).then(read("%Y %m %d")).otherwise(year_last)
    ).to_series()
