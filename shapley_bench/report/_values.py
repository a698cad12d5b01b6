"""The attributions themselves, as bars and as maps. Both show the first seed's."""

import base64
import io
import math
from dataclasses import replace

import numpy as np

from captum_gefa._extras import require
from captum_gefa.plots.style import NEGATIVE, POSITIVE
from shapley_bench.report._style import (
    FAINT,
    TRUTH,
    Look,
    NothingToPlotError,
    Spec,
    axis,
    faded,
    figure,
    looks,
    remark,
    title,
)
from shapley_bench.report._text import label, number
from shapley_bench.report._view import View
from shapley_bench.report.records import DatasetResults

Layers = list[tuple[Look, np.ndarray]]


def layers(view: View) -> Layers:
    """The ground truth, then each explainer, with its (inputs, players) values."""
    known, truth = looks(view.results), view.data.truth
    found = [(known[c.explainer], c.values[0]) for c in view.finished if c.values is not None]
    if truth is not None:
        found.insert(0, (truth_look(view.data), truth.values))
    if not found:
        raise NothingToPlotError("No explainer finished on this dataset at this budget.")
    return found


def truth_look(data: DatasetResults) -> Look:
    agreement = data.truth is not None and data.truth.kind == "agreement"
    return replace(TRUTH, name="Reference") if agreement else TRUTH


def shares_players(data: DatasetResults) -> bool:
    return all(names == data.player_names[0] for names in data.player_names)


def bar(view: View, drawn: Layers, sample: int | None, magnitude: bool, top: int) -> Spec:
    data = view.data
    if sample is None and not shares_players(data):
        raise NothingToPlotError(
            "Each input has its own players, so there is no mean: give sample."
        )
    names = data.player_names[sample or 0]
    rows = [np.abs(values) if magnitude else values for _, values in drawn]
    rows = [(row.mean(0) if sample is None else row[sample])[: len(names)] for row in rows]
    order = np.argsort(-np.abs(rows[0]), kind="stable")[:top].tolist()
    places = list(range(len(order)))
    hover = [label(names[i]) for i in order]
    traces = [
        bar_style(look) | {"x": row[order].tolist(), "y": places, "hovertext": hover}
        for (look, _), row in zip(drawn, rows, strict=True)
    ]
    plot = bar_frame(view)
    plot["layout"]["xaxis"]["title"]["text"] = bar_title(sample, magnitude)
    plot["layout"]["yaxis"] |= {
        "tickvals": places,
        "ticktext": [label(names[i], 32) for i in order],
    }
    plot["layout"]["height"] = 80 + len(order) * (14 + 7 * len(drawn))
    return plot | {"data": traces}


def bar_title(sample: int | None, magnitude: bool) -> str:
    what = "magnitude" if magnitude else "value"
    return f"Mean {what} of all inputs" if sample is None else f"{what.title()} for input {sample}"


def bar_frame(view: View) -> Spec:
    across = axis("", zeroline=True, zerolinecolor=FAINT)
    up = axis("", autorange="reversed", showgrid=False, showline=False)
    heading = title("Values by player", view)
    return figure([], 400, across, up, barmode="group", bargap=0.2, title=heading)


def bar_style(look: Look) -> Spec:
    pattern = {"shape": look.hatch, "size": 5, "solidity": 0.25, "fillmode": "overlay"}
    marker = {"color": look.colour, "pattern": pattern | {"fgcolor": "white", "fgopacity": 0.9}}
    hover = f"<b>{label(look.name)}</b><br>%{{hovertext}}: %{{x:.3~g}}<extra></extra>"
    return look.trace("bar", orientation="h", marker=marker, hovertemplate=hover)


def n_pictures(data: DatasetResults) -> int:
    return 0 if data.thumbnails is None or data.grid is None else len(data.thumbnails)


def image_maps(view: View, drawn: Layers, sample: int) -> Spec:
    """Panels of side 1 on one pair of axes, six to a row: the input, then a map for each layer."""
    data = view.data
    assert data.thumbnails is not None
    assert data.grid is not None
    picture, (rows, columns) = data.thumbnails[sample], data.grid
    tall = picture.shape[0] / picture.shape[1]
    corners = [(i % 6 * 1.08, i // 6 * (tall + 0.32)) for i in range(len(drawn) + 1)]
    grey = picture_uri(picture.mean(-1).astype(np.uint8))
    images = [_backdrop(picture_uri(picture), corners[0], tall, 1.0)]
    images += [_backdrop(grey, corner, tall, 0.4) for corner in corners[1:]]
    titles, traces = [f"Input {sample}<br>{label(data.classes[sample], 22)}"], []
    for (look, values), (x, y) in zip(drawn, corners[1:], strict=True):
        grid = values[sample].reshape(rows, columns)
        limit = float(np.abs(grid).max())
        titles.append(f"{label(look.name, 22)}<br>±{number(limit)}")
        steps = {"dx": 1 / columns, "dy": tall / rows}
        start = {"x0": x + steps["dx"] / 2, "y0": y + steps["dy"] / 2}
        traces.append(_heat_map(look, grid, limit or 1.0) | start | steps)
    notes = [
        remark("", x + 0.5, y, yanchor="bottom") | {"text": text}
        for text, (x, y) in zip(titles, corners, strict=True)
    ]
    bottom = corners[-1][1] + tall
    across = {"visible": False, "range": [0, 6.4], "constrain": "domain"}
    up = {"visible": False, "range": [bottom, -0.3], "scaleanchor": "x", "constrain": "domain"}
    extras = {"images": images, "annotations": notes, "margin": dict.fromkeys("lrtb", 10)}
    extras["title"] = title("Image maps: red raises the output, and blue lowers it", view)
    return figure(traces, math.ceil(20 + 150 * (bottom + 0.3)), across, up, **extras)


def picture_uri(pixels: np.ndarray) -> str:
    image, file = require("PIL.Image", "bench").fromarray(pixels), io.BytesIO()
    image.thumbnail((224, 224))
    image.save(file, "JPEG", quality=85)
    return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()


def _backdrop(source: str, corner: tuple[float, float], tall: float, opacity: float) -> Spec:
    place = {"xref": "x", "yref": "y", "x": corner[0], "y": corner[1], "sizex": 1, "sizey": tall}
    return {"source": source, "opacity": opacity, "layer": "below", "sizing": "stretch", **place}


def _heat_map(look: Look, grid: np.ndarray, limit: float) -> Spec:
    stops = ((0, NEGATIVE, 0.9), (0.5, NEGATIVE, 0), (0.5, POSITIVE, 0), (1, POSITIVE, 0.9))
    scale = [[at, faded(colour, alpha)] for at, colour, alpha in stops]
    hover = f"<b>{label(look.name)}</b><br>%{{z:.3~g}}<extra></extra>"
    colours = {"colorscale": scale, "zmin": -limit, "zmax": limit, "showscale": False}
    return look.trace("heatmap", z=grid.tolist(), hovertemplate=hover, **colours)
