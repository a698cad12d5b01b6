"""Names and numbers as plain text, for a terminal, a spreadsheet and plotly."""

import math
import re
import unicodedata

# Plotly reads tags and entities, fills %{...} in hover templates and hands $...$ to MathJax.
_PLOTLY = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "%": "&#37;", "$": "&#36;"})
# Persian, Indic scripts and emoji are spelt with the two joiners.
_JOINERS = "\u200c\u200d"
# Where the separator is a semicolon, one starts a cell. Some locales take the full-width signs.
_FORMULA = re.compile(r'(^|;)(?=[\s"]*[-=+@\uff0d\uff1d\uff0b\uff20])')
MISSING = "\N{EN DASH}"


def visible(text: object) -> str:
    """One line, with control characters and other invisible ones spelt out."""
    whole = str(text)
    if whole.isprintable():
        return whole
    return "".join(c if _shows(c) else ascii(c)[1:-1] for c in whole)


def _shows(character: str) -> bool:
    return character.isprintable() or character in _JOINERS or _is_space(character)


def _is_space(character: str) -> bool:
    return unicodedata.category(character) == "Zs"


def short(text: object, width: int) -> str:
    """`visible`, cut in the middle: long names tend to differ at their ends."""
    whole = visible(text)
    if len(whole) <= width:
        return whole
    tail = (width - 1) // 3
    return f"{whole[: width - 1 - tail]}…{whole[len(whole) - tail :]}"


def label(text: object, width: int = 80) -> str:
    """A name that plotly shows as it is, in a label, a legend or a hover template."""
    return short(text, width).translate(_PLOTLY)


def cell(text: str) -> str:
    """Text that a spreadsheet will not run as a formula."""
    return _FORMULA.sub(r"\1'", visible(text))


def columns(text: str) -> int:
    """The width of `text` in a terminal."""
    shown = (c for c in text if unicodedata.category(c) not in ("Mn", "Me", "Cf"))
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in shown)


def number(value: float | None, digits: int = 3) -> str:
    if value is None or math.isnan(value):
        return MISSING
    if 10**digits - 0.5 <= abs(value) < 1e9:
        return f"{value:,.0f}"
    if 0 < abs(value) < 1e-4:
        return f"{value:.1e}"
    return f"{value + 0.0:.{digits}g}"


def duration(seconds: float | None) -> str:
    if seconds is None or not math.isfinite(seconds):
        return MISSING
    size, unit = time_unit(seconds)
    return f"{number(seconds / size)} {unit}"


def time_unit(seconds: float) -> tuple[float, str]:
    if 0 < seconds < 0.9995:
        return 1e-3, "ms"
    return (1, "s") if seconds < 120 else (60, "min") if seconds < 7200 else (3600, "h")


def count(n: float, noun: str, plural: str = "") -> str:
    return f"{number(n)} {noun if n == 1 else plural or noun + 's'}"
