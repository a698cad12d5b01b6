"""An answer with its sources, printed or in a notebook."""

import html
from collections import defaultdict
from collections.abc import Iterator

from captum_gefa.engine.queries.meter import REFUSED, TOKENS
from captum_gefa.plots import style
from captum_gefa.plots.texts import as_html_text
from captum_gefa.result.citations import Citation, Source, citations_of, metered
from captum_gefa.result.fields import Fields, description_of

NO_SOURCE = "No source stands out."
UNDECIDED = "No source stands out, but the queries are too few to rule one out."
#: The most that is shown: parts of the answer, sources of each, and characters of either.
PARTS, SOURCES, _PART_WIDTH, _SOURCE_WIDTH = 100, 5, 1000, 160
#: Of a longer prompt, only so many characters on each side of a source are shown.
_WHOLE_PROMPT, _AROUND = 20_000, 200
_COLOURS = ("#e69f00", "#56b4e9", "#009e73", "#cc79a7", "#d55e00", "#0072b2")


def remarks(result: Fields) -> list[str]:
    """What a reader must know of any generated answer."""
    lines = []
    if description_of(result).notes.get("answer_is_cut"):
        lines.append("The answer is cut short: the model had not finished it.")
    if refused := metered(result, REFUSED):
        lines.append(f"The model refused {len(refused):,} of the prompts: see result.refused.")
    return lines


def cited_text(result: Fields) -> str:
    citations, blocks = citations_of(result), [_headline(result)]
    for citation in citations[:PARTS]:
        lines = [f"[{citation.output}] {style.one_line(citation.text, _PART_WIDTH)}"]
        blocks.append("\n".join(lines + [f"    {line}" for line in _source_lines(citation)]))
    return "\n\n".join(blocks + _closing(result, citations))


def cited_html(result: Fields) -> str:
    citations = citations_of(result)
    blocks = [f"<p><b>{html.escape(_headline(result))}</b></p>"]
    for citation in citations[:PARTS]:
        said = _marked(citation.text[:_PART_WIDTH], [citation.output], bool(citation.sources))
        items = "".join(f"<li>{html.escape(line)}</li>" for line in _source_lines(citation))
        blocks.append(f"<p>{said}</p><ul>{items}</ul>")
    blocks += [f"<p>{line}</p>" for line in _closing(result, citations)]
    prompt = "".join(_highlighted(result, citations[:PARTS]))
    css = "white-space:pre-wrap;line-height:1.8;border-top:1px solid #999;padding-top:0.5em"
    return as_html_text("div", "\n".join([*blocks, as_html_text("div", prompt, css)]))


def _headline(result: Fields) -> str:
    counts = {"sources": result.values.shape[-1], "queries": int(result.n_queries.sum())}
    counts["tokens"] = metered(result, TOKENS) or 0
    return (
        f"Citations: Shapley value ± standard error of each part's "
        f"{description_of(result).notes['scale']}; "
        + ", ".join(f"{noun}: {number:,}" for noun, number in counts.items())
    )


def _closing(result: Fields, citations: list[Citation]) -> list[str]:
    left = len(citations) - PARTS
    return [f"... and {left:,} more: see result.citations()"] * (left > 0) + remarks(result)


def _source_lines(citation: Citation) -> list[str]:
    lines = [
        f"{'certain' if own.certain else 'likely '} {_value(own)}  "
        f"{_label(own)}: {style.one_line(own.text, _SOURCE_WIDTH)}"
        for own in citation.sources[:SOURCES]
    ]
    left = len(citation.sources) - SOURCES
    return lines + [f"... and {left:,} more"] * (left > 0) or [
        UNDECIDED if citation.undecided else NO_SOURCE
    ]


def _value(source: Source) -> str:
    """An error below the digits that are shown is left out."""
    return style.with_error(
        source.value, source.std_error * (source.std_error > 1e-4 * source.value)
    )


def _label(source: Source) -> str:
    if source.field is None:
        return f"player {source.player}"
    place = "" if source.document is None else f"[{source.document}]"
    title = f" ({style.one_line(source.title)})" if source.title else ""
    return style.one_line(source.field) + place + title


def _highlighted(result: Fields, citations: list[Citation]) -> Iterator[str]:
    """The prompt, with each source in the colour of the first part that cites it."""
    notes, cursor = description_of(result).notes, 0
    text, citing, certain = notes["text"], defaultdict(list), set()
    for citation in citations:
        for source in citation.sources:
            citing[source.player].append(citation.output)
            certain |= {source.player} if source.certain else set()
    most = len(text) if len(text) <= _WHOLE_PROMPT else _AROUND
    for start, end, player in notes["spans"]:
        if player in citing:
            start = end - len(text[start:end].lstrip())
            yield html.escape(_shortened(text[cursor:start], most))
            yield _marked(_shortened(text[start:end], 5 * most), citing[player], player in certain)
            cursor = end
    yield html.escape(_shortened(text[cursor:], most))


def _shortened(text: str, most: int) -> str:
    left = len(text) - 2 * most
    return f"{text[:most]} [… {left:,} characters …] {text[-most:]}" if left > most else text


def _marked(text: str, outputs: list[int], strong: bool) -> str:
    colour = _COLOURS[(outputs[0] - 1) % len(_COLOURS)] + ("70" if strong else "28")
    mark = f'<mark style="background:{colour};color:inherit">{html.escape(text)}</mark>'
    return f"{mark}<sup>{outputs}</sup>"
