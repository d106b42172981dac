"""Parsing of numbers, units and times in text."""

import re
import unicodedata

from dyadcast.errors import DyadcastError

_CURRENCY = "[$\u20ac\u00a3\u00a5]"
_UNIT = rf"%|\u00b0[cf]?|{_CURRENCY}|[cmk]?m|k?g|m?s|min|h|y|(?:yr|year|month|week|day|hour)s?"
_QUANTITY = re.compile(rf"({_CURRENCY})\s*(.+)|(.*\d)\s*({_UNIT})", re.IGNORECASE)
_TIMESTAMP = re.compile(r"([-+]?)(?:(\d{1,3}):)?(\d{1,4}):([0-5]\d(?:[.,]\d+)?)")


def split_unit(text: str) -> tuple[str, str]:
    """Split `45%`, `$20` or `25 years` into the number and a singular, lower-case unit, or ""."""
    if not (match := _QUANTITY.fullmatch(text)):
        return text, ""
    currency, amount, number, unit = match.groups()
    unit = (currency or unit).lower()
    return amount or number, unit if unit in {"s", "ms"} else unit.removesuffix("s")


def parse_number(text: str) -> float:
    """Parse a number with a decimal point or comma. Reject an ambiguous one, such as 1,500."""
    normalized = unicodedata.normalize("NFKC", text).replace("\u2212", "-")
    with_point = normalized.replace(",", ".")
    if re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", normalized):
        integer = normalized.replace(",", "")
        raise DyadcastError(f"{text!r} could be {integer} or {with_point}. Write one of those")
    if not re.fullmatch(r"[-+]?(\d{1,12}[.,]?\d*|[.,]\d+)([eE][-+]?\d{1,2})?", normalized):
        raise DyadcastError(f"{text!r} is not a number")
    return float(with_point)


def parse_seconds(text: str) -> float:
    """Parse a time such as 83.5, 1:23.5 or 0:01:23.5 into seconds."""
    if ":" not in text:
        return parse_number(re.sub(r"(s|sec|seconds)$", "", text).rstrip())
    if not (match := _TIMESTAMP.fullmatch(text)):
        raise DyadcastError(f"{text!r} is not a time such as 1:23.5 or 0:01:23.5")
    sign, hours, minutes, seconds = match.groups()
    total = 3600 * int(hours or 0) + 60 * int(minutes) + float(seconds.replace(",", "."))
    return round(-total if sign == "-" else total, 9)
