"""Names and numbers as plain text, for a terminal, a spreadsheet and plotly."""

import math

import regex

from captum_gefa._extras import require

# Plotly reads tags and entities, fills %{...} in hover templates and hands $...$ to MathJax.
_PLOTLY = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "%": "&#37;", "$": "&#36;"})
# Not the two joiners, with which Persian, Indic scripts and emoji are spelt.
_INVISIBLE = regex.compile(r"(?![\u200c\u200d])[\p{C}\p{Zl}\p{Zp}]")
# Where the separator is a semicolon, one starts a cell. Some locales take the full-width signs.
_FORMULA = regex.compile(r'(^|;)(?=[\s"]*[-=+@\uff0d\uff1d\uff0b\uff20])')
MISSING = "\N{EN DASH}"


def visible(text: object) -> str:
    """One line, with control characters and other invisible ones spelt out."""
    return _INVISIBLE.sub(lambda found: ascii(found[0])[1:-1], str(text))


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
    return require("rich.cells", "bench").cell_len(text)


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
