"""Numbers as people write them."""

import sys
import unicodedata
from functools import cache

import polars as pl

_GAP = "[ '’٬]"
_EXPONENT = r"([eE][-+]?\d+)?"
# By decimal mark. Digits may be grouped in threes, or in the Indian way.
_LEAD, _SPACED = r"[1-9]\d{0,2}", rf"({_GAP}\d{{3}})+"
_PATTERNS = {
    "point": rf"^((\d+|{_LEAD}((,\d\d)*(,\d{{3}})+|{_SPACED}))(\.\d*)?|\.\d+){_EXPONENT}$",
    "comma": rf"^((\d+|{_LEAD}((\.\d{{3}})+|{_SPACED}))(,\d+)?|,\d+){_EXPONENT}$",
}
LIKE_THOUSANDS = r"^[-+]?([1-9]\d{0,2}\.\d{3}|\d*)$"
_CURRENCY = r"\p{Sc}"
_INFINITY = r"(?i)^(inf|infinity|∞)$"


@cache
def _digits() -> dict[str, str]:
    characters = map(chr, range(128, min(sys.maxunicode, 0xFFFF)))
    return {each: str(unicodedata.decimal(each)) for each in characters if each.isdecimal()}


def in_ascii(text: pl.Series) -> pl.Series:
    """Digits of any script, and their marks, as ASCII."""
    if (text.str.len_bytes() == text.str.len_chars()).all():
        return text
    marks = {
        "−": "-",
        "–": "-",
        "٫": ".",
        "٪": "%",
        "،": ",",
        "\u200e": "",
        "\u200f": "",
        "\u061c": "",
    }
    return text.str.normalize("NFKC").str.replace_many(_digits() | marks).str.strip_chars()


def parse(text: pl.Series, decimal: str) -> pl.Series:
    """Floats, or integers if all are; null where a value is no number under that decimal mark."""
    text = text.str.replace(rf"^([-+(]?) ?{_CURRENCY} ?", "${1}").str.replace(
        rf" ?{_CURRENCY}(\)?)$", "${1}"
    )
    text = text.str.replace(r"^\((.*)\)$", "-${1}").str.replace(r"^([^-+].*)-$", "-${1}")
    body = text.str.replace(r"^[-+]", "").str.replace(r" ?%$", "")
    is_valid = body.str.contains(_PATTERNS[decimal]) | body.str.contains(_INFINITY)
    grouping = f"{_GAP}|," if decimal == "point" else rf"{_GAP}|\."
    body = body.str.replace_all(grouping, "").str.replace(",", ".").str.replace(_INFINITY, "inf")
    signed = pl.when(text.str.starts_with("-")).then("-" + body).otherwise(body)
    plain = pl.select(pl.when(is_valid).then(signed)).to_series()
    is_percent = text.str.ends_with("%")
    if is_percent.any():
        return plain.cast(pl.Float64) / (1 + 99 * is_percent.cast(pl.Int64))
    return cast(plain, plain.cast(pl.Float64, strict=False))


def cast(text: pl.Series, floats: pl.Series) -> pl.Series:
    """Numbers as a program writes them; null where a value is not one. `floats` is its cast."""
    if not (floats.abs() >= 2**53).any():
        return floats
    integers = text.cast(pl.Int64, strict=False)
    return integers if integers.null_count() == floats.null_count() else floats


def may_be_grouped(text: pl.Series, separator: str) -> bool:
    """Whether values such as 1.234 give reason to think that the point marks thousands."""
    marked = text.filter(text.str.contains(".", literal=True))
    if marked.is_empty() or not marked.str.contains(r"^[-+]?[1-9]\d{0,2}\.\d{3}$").all():
        return False
    # A program that writes 987 without decimals would not write 1.230 with a needless zero.
    return separator == ";" or (len(marked) < text.count() and marked.str.ends_with("0").any())
