"""Choosing and drawing the picture that suits a Result."""

from typing import TYPE_CHECKING, Any

from captum_gefa import plots
from captum_gefa.engine.options import one_of, whole_number
from captum_gefa.plots import style
from captum_gefa.result.fields import Fields
from captum_gefa.result.view import View, value_label

if TYPE_CHECKING:
    from matplotlib.axes import Axes

KINDS = ("auto", "bars", "image", "text", "heat_map", "interactions", "arcs")


def draw(
    one: Fields,
    kind: str,
    output: int | str | None,
    top: int | None,
    ax: "Axes | None",
    player: int | str | None = None,
) -> "Axes":
    """Draw a Result of one example. See `Result.plot`."""
    one_of("kind", kind, KINDS)
    view = View(one)
    if player is not None:
        if kind in KINDS[-3:]:
            raise ValueError(f"player does not go with kind={kind!r}, which shows every player's")
        view = view.with_player(player, output := view.find_output(output))
    picture = best_kind(view, output) if kind == "auto" else kind
    _check(view, picture, output, top)
    shared: dict[str, Any] = {"label": value_label(one), "ax": ax}
    if view.partner is not None:
        shared["label"] = f"interaction with “{style.one_line(view.partner)}”"
    if top is not None:
        shared["top"] = top
    if picture == "heat_map":
        return _outputs_by_players(view, shared)
    row = view.find_output(output)
    if picture in ("interactions", "arcs"):
        ax = _pairs(view, row, picture, shared | {"label": "Shapley interaction"})
    elif picture == "bars" and view.is_order:
        ax = _first_deleted(view, row, **shared)
    elif picture == "bars":
        names = view.description.player_names or None
        ax = plots.bars(view.values[row], view.std_error[row], names, **shared)
    elif picture == "text":
        ax = plots.coloured_text(**view.text_values(row), **shared)
    elif view.has_text and kind == "auto":
        ax = _image_and_text(view, row, **shared)
    else:
        ax = plots.overlay(**view.image_values(row), **shared)
    ax.set_title(f"{style.one_line(view.output_names[row])}: {view.change(row)}", **style.plain())
    return ax


def best_kind(view: View, output: int | str | None = None) -> str:
    if view.has_image:
        return "image"
    if view.notes.get("generation") and view.n_outputs > 1 and output is None:
        return "heat_map"
    return "text" if view.has_text else "bars"


def _check(view: View, picture: str, output: int | str | None, top: int | None) -> None:
    if not {"image": view.has_image, "text": view.has_text}.get(picture, True):
        raise ValueError(
            f"kind={picture!r}: this Result holds no {picture}. Use kind='bars', or give your own "
            f"to captum_gefa.plots.{'overlay' if picture == 'image' else 'coloured_text'}"
        )
    if picture == "heat_map" and output is not None:
        raise ValueError("output: a heat map shows every output")
    if picture in ("image", "text") and top is not None:
        raise ValueError(f"top: the {picture} shows every player; use kind='bars'")


def _outputs_by_players(view: View, shared: dict[str, Any]) -> "Axes":
    first = int(bool(view.notes.get("total")) and view.n_outputs > 1)
    names = view.output_names[first:], view.result.player_names[0]
    ax = plots.heat_map(view.strengths[first:], *names, std_error=view.std_error[first:], **shared)
    if view.notes.get("generation"):
        for axis, title in ((ax.xaxis, "prompt"), (ax.yaxis, "answer")):
            axis.set_label_text(": ".join(filter(None, (title, axis.get_label_text()))))
    return ax


def _pairs(view: View, row: int, picture: str, shared: dict[str, Any]) -> "Axes":
    players, values, errors = view.pairs(row)
    names = list(map(view.player_name, players))
    if picture == "arcs":
        return plots.arcs(names, values, std_error=errors, **shared)
    shared.setdefault("top", 20)
    return plots.heat_map(values, names, names, std_error=errors, **shared)


def _first_deleted(view: View, row: int, label: str, top: int = 15, **shared: Any) -> "Axes":
    """Bars of equal strength keep their order."""
    first = view.leading(row, whole_number("top", top, minimum=1)).tolist()
    if len(first) < view.n_players:
        label += f"\nthe first {len(first):,} of {view.n_players:,} players"
    names = list(map(view.player_name, first))
    return plots.bars(view.strengths[row, first], None, names, top=top, label=label, **shared)


def _image_and_text(view: View, row: int, label: str, ax: "Axes | None") -> "Axes":
    """The image above its caption, each on its own scale. Returns the image's axes."""
    whole = style.axes(ax, 5.6, 6.2)
    if (cell := whole.get_subplotspec()) is None:
        raise ValueError("ax must be a subplot, to hold an image and a text; or give a kind")
    figure, grid = whole.figure, cell.subgridspec(2, 1, height_ratios=(4, 1))
    whole.set_subplotspec(grid[0])
    below = figure.add_subplot(grid[1])
    plots.coloured_text(
        **view.text_values(row),
        label=f"words: {label}" if view.partner else f"{label} of words",
        ax=below,
    )
    return plots.overlay(**view.image_values(row), label=label, ax=whole)
