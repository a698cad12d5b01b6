// The plots. All but the bars and the maps come ready to draw; one that is null has no section.

const PLOTS = {
  errors: () => dataset().errors[at("metric")],
  quadrant: () => view().quadrant[byId("axes").value],
  bar: bars,
  curves: () => view().curves[+isNarrow()],
  samples: () => view().samples,
  features: () => content.features[at("budget")],
};
const drawn = {};
const isNarrow = () => innerWidth < 1000;
const isHidden = (look) => choices.getAll("hide").includes(look.name);
const lookOf = (trace) => content.looks[trace.legendgroup] ?? dataset().truth.look;

// The ground truth, then the explainers in the table's order, until `most` of them are shown.
// A baseline's noise would dwarf the rest, so it comes only with all.
function layers(most = Infinity) {
  let shown = 0;
  const own = standings()
    .filter(({ values, marks }) => values && (most === Infinity || !marks.includes("baseline")))
    .filter(({ look }) => (isHidden(look) ? shown < most : shown++ < most));
  return dataset().truth ? [dataset().truth, ...own] : own;
}

function bars() {
  const [data, own] = [dataset(), layers(+byId("explainers").value)];
  if (!own.length) return null;
  const [input, magnitude] = [byId("input").value, at("values")];
  const names = data.players[data.sharesPlayers ? 0 : input];
  const rows = own.map((layer) => {
    if (input === "mean") return magnitude ? layer.magnitude : layer.mean;
    return magnitude ? layer.values[input].map(Math.abs) : layer.values[input];
  });
  const order = [...names.keys()]
    .sort((i, j) => Math.abs(rows[0][j]) - Math.abs(rows[0][i]))
    .slice(0, +byId("players").value);
  const y = [...order.keys()];
  const layout = structuredClone(view().bar);
  layout.xaxis.title.text = data.barTitles[input][magnitude];
  Object.assign(layout.yaxis, { tickvals: y, ticktext: order.map((i) => names[i][isNarrow() ? 2 : 1]) });
  layout.height = 80 + order.length * (14 + 7 * own.filter(({ look }) => !isHidden(look)).length);
  const hovertext = order.map((i) => names[i][0]);
  return { data: own.map(({ look }, k) => ({ ...look.bar, x: order.map((i) => rows[k][i]), y, hovertext })), layout };
}

// As in plotly's own legend, but for all plots: a click hides, and a double click isolates or
// shows all. By its second click the first has been acted on, so that is undone.
let beforeClick = [];
function legendClick(look, clicks) {
  if (clicks < 2) beforeClick = choices.getAll("hide");
  const rest = beforeClick.filter((name) => name !== look.name);
  const wasHidden = rest.length < beforeClick.length;
  if (clicks < 2) return wasHidden ? rest : [...rest, look.name];
  const others = content.looks.map(({ name }) => name).filter((name) => name !== look.name);
  return wasHidden || others.every((name) => rest.includes(name)) ? [] : others;
}

// Pointing at a name fades the others in this plot.
function legendEntry(id, look) {
  const shape = { bar: `bar${look.hatch ? " hatched" : ""}`, maps: "none" }[id];
  const plot = byId(id).querySelector(".plot");
  const fade = (on) => plot && Plotly.restyle(plot, {
    opacity: plot.data.map((trace) => (on && lookOf(trace) !== look ? 0.15 : 1)),
  });
  const button = make("button", { title: look.name }, named(look, shape));
  button.setAttribute("aria-pressed", !isHidden(look));
  button.onpointermove = ({ pointerType }) => {
    if (pointerType !== "mouse" || isHidden(look) || button.onpointerleave) return;
    button.onpointerleave = () => {
      button.onpointerleave = null;
      fade(false);
    };
    fade(true);
  };
  button.onclick = ({ detail }) => {
    // The page must not move under the pointer when plots above change their height.
    const top = byId(id).getBoundingClientRect().top;
    choose({ hide: legendClick(look, detail) });
    scrollBy(0, byId(id).getBoundingClientRect().top - top);
    [...byId(id).querySelectorAll(".legend button")].find(({ title }) => title === look.name)?.focus();
  };
  return button;
}

function showLegend(id, looks) {
  const disabled = !looks.some(isHidden);
  const all = make("button", { className: "all", disabled, onclick: () => choose({ hide: [] }) }, "Show all");
  byId(id).querySelector(".legend").replaceChildren(all, ...looks.map((look) => legendEntry(id, look)));
}

// The plot as it is now, with the title and the legend that the page has outside it.
function download(plot, id) {
  const { title, margin, height } = PLOTS[id]().layout;
  const entries = new Set(plot.data.filter(({ visible }) => visible).map(lookOf)).size;
  const size = { width: 1050, height: Math.max(height, 120 + 20 * entries) + 60 };
  const layout = { ...plot.layout, ...size, title, margin: { ...margin, t: margin.t + 60 }, showlegend: true };
  const data = plot.data.map((trace) => ({ ...trace, opacity: 1 }));
  Plotly.downloadImage({ data, layout }, { ...size, scale: 2, filename: `shapley-bench-${id}` });
}

// Only these buttons: plotly's own set has one that uploads the chart.
function config(id) {
  const camera = { name: "Download a picture", icon: Plotly.Icons.camera, click: (plot) => download(plot, id) };
  const buttons = [camera, ...(isNarrow() ? [] : ["zoom2d", "pan2d", "autoScale2d"])];
  return { displaylogo: false, displayModeBar: true, modeBarButtons: [buttons], showTips: false };
}

// A logarithmic axis has ticks of its own for the line of zeros, until that is empty. Left to
// itself, plotly puts so many between two powers of ten that they run together.
function fitTicks(data, layout) {
  for (const way of "xy") {
    const axis = layout[`${way}axis`];
    if (axis.type !== "log") continue;
    const shown = data.filter(({ visible }) => visible).flatMap((trace) => trace[way]);
    if (axis.tickvals && shown.includes(axis.tickvals[0])) continue;
    const decades = Math.log10(Math.max(...shown) / Math.min(...shown));
    const powersOnly = way === "x" && isNarrow() && decades >= 1.5 && decades < 3.5;
    Object.assign(axis, { tickmode: powersOnly ? "linear" : "auto", dtick: 1, nticks: decades < 1.5 ? 3 : 5 });
  }
}

function showPlot(id) {
  const [found, plot] = [PLOTS[id](), byId(id).querySelector(".plot")];
  byId(id).hidden = !found;
  const settings = JSON.stringify([found, plot.clientWidth, choices.getAll("hide")]);
  if (drawn[id] === settings) return;
  drawn[id] = settings;
  if (!found) return;
  const { data, layout } = structuredClone(found);
  for (const trace of data) trace.visible = !isHidden(lookOf(trace));
  fitTicks(data, layout);
  showLegend(id, [...new Set(data.map(lookOf))]);
  // On a phone a drag should scroll the page.
  const onPage = { title: {}, width: plot.clientWidth, dragmode: !isNarrow() && "zoom", showlegend: false };
  Plotly.react(plot, data, { ...layout, ...onPage }, config(id));
}

function heatMap(values, limit) {
  const [height, width] = dataset().grid;
  const canvas = make("canvas", { width, height });
  const pen = canvas.getContext("2d");
  values.forEach((value, i) => {
    pen.fillStyle = content.signs[+(value > 0)];
    pen.globalAlpha = (0.9 * Math.abs(value)) / (limit || 1);
    pen.fillRect(i % width, Math.floor(i / width), 1, 1);
  });
  canvas.onpointermove = ({ offsetX, offsetY }) => {
    const row = Math.floor((offsetY / canvas.clientHeight) * height);
    const column = Math.floor((offsetX / canvas.clientWidth) * width);
    canvas.title = `Row ${row}, column ${column}: ${values[row * width + column] ?? ""}`;
  };
  return canvas;
}

function showMaps() {
  const input = byId("image").value;
  const src = dataset().pictures[input];
  byId("maps").hidden = !src || !layers().length;
  if (byId("maps").hidden) return;
  const panel = (map, title, detail) => make("figure", {},
    make("div", {}, make("img", { src, alt: "" }), map),
    make("figcaption", {}, make("bdi", {}, title), " ", detail && make("small", {}, detail)));
  const maps = layers().filter(({ look }) => !isHidden(look)).map(({ look, values }) => {
    const limit = values[input].reduce((most, value) => Math.max(most, Math.abs(value)), 0);
    return panel(heatMap(values[input], limit), look.name, `±${limit}`);
  });
  showLegend("maps", layers().map(({ look }) => look));
  byId("maps").querySelector(".maps").replaceChildren(panel(null, `Input ${dataset().inputs[input]}`), ...maps);
}

function showPlots() {
  const { inputs, nInputs, pictures, sharesPlayers } = dataset();
  offer("axes", [["log", "Logarithmic"], ["linear", "Linear"]]);
  offer("input", [...(sharesPlayers ? [["mean", "Mean of all"]] : []), ...inputs.entries()], 0);
  offer("values", [["signed", "Signed"], ["magnitude", "Magnitude"]]);
  offer("players", [[10, "Strongest 10"], [30, "Strongest 30"], [200, "Up to 200"]]);
  offer("explainers", [[5, "First 5 by rank"], [Infinity, "All"]]);
  offer("image", [...inputs.slice(0, pictures.length).entries()]);
  byId("kept").textContent =
    inputs.length < nInputs ? `This page holds the first ${inputs.length} of ${nInputs} inputs.` : "";
  byId("plotted").textContent = metric().label;
  Object.keys(PLOTS).forEach(showPlot);
  showMaps();
}

function preparePlots() {
  for (const id of Object.keys(PLOTS)) {
    const parts = ["legend", "plot"].map((className) => make("div", { className }));
    byId(id).append(make("div", { className: "chart" }, ...parts));
  }
  let waiting;
  addEventListener("resize", () => {
    clearTimeout(waiting);
    waiting = setTimeout(showPlots, 100);
  });
}
