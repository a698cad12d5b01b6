// The plots. All but the bars and the maps come ready to draw, for a wide and a narrow window.

// Only these buttons: plotly's own set has one that uploads the chart.
const CONFIG = {
  displaylogo: false,
  modeBarButtons: [["toImage", "zoom2d", "pan2d", "resetScale2d"]],
  showTips: false,
};
const PLOTS = {
  errors: () => dataset().errors[state.metric],
  quadrant: () => view().quadrant[byId("log").value],
  bar: bars,
  curves: () => view().curves,
  samples: () => view().samples,
  features: () => content.features[state.budget],
};
const drawn = {};
const isNarrow = () => byId("errors").clientWidth < 790;
const lookAt = (position) => content.looks[position] ?? dataset().truth.look;

// The ground truth, then the explainers that finished, best first.
function layers() {
  const finished = cells().filter((cell) => cell.values).sort(byScore(state.metric, metric().up));
  const own = finished.map((cell) => ({ ...cell, look: content.looks[cell.look] }));
  return dataset().truth ? [dataset().truth, ...own] : own;
}

function bars() {
  const data = dataset();
  const shown = layers().slice(0, +byId("best").value + (data.truth ? 1 : 0));
  if (!shown.length) return { reason: "No explainer finished on this dataset at this budget." };
  const [sample, magnitude] = [byId("sample").value, +byId("magnitude").value];
  const names = data.players[data.sharesPlayers ? 0 : sample];
  const rows = shown.map((layer) => {
    if (sample === "mean") return magnitude ? layer.magnitude : layer.mean;
    return magnitude ? layer.values[sample].map(Math.abs) : layer.values[sample];
  });
  const order = [...names.keys()]
    .sort((i, j) => Math.abs(rows[0][j]) - Math.abs(rows[0][i]))
    .slice(0, +byId("top").value);
  const y = [...order.keys()];
  const layout = structuredClone(content.barFrame);
  layout.xaxis.title.text = content.barTitles[+(sample === "mean")][magnitude];
  Object.assign(layout.yaxis, { tickvals: y, ticktext: order.map((i) => names[i][isNarrow() ? 2 : 1]) });
  layout.height = 80 + order.length * (14 + 7 * shown.length);
  const hovertext = order.map((i) => names[i][0]);
  const traces = shown.map(({ look }, k) => ({ ...look.bar, x: order.map((i) => rows[k][i]), y, hovertext }));
  const plot = { data: traces, layout };
  return { wide: plot, narrow: plot };
}

// A click hides an explainer in every plot; pointing at it fades the others in this one.
function legendEntry(id, position) {
  const look = lookAt(position);
  const shape = id === "bar" ? `bar${look.hatch ? " hatched" : ""}` : look.symbol;
  const plot = byId(id).querySelector(".plot");
  const fade = (on) => Plotly.restyle(plot, {
    opacity: plot.data.map((trace) => (on && +trace.legendgroup !== position ? 0.15 : 1)),
  });
  const button = make("button", { title: look.name }, ...named(look, shape));
  button.setAttribute("aria-pressed", !state.hidden.has(position));
  button.dataset.position = position;
  button.onpointerenter = () => state.hidden.has(position) || fade(true);
  button.onpointerleave = () => fade(false);
  button.onclick = () => {
    state.hidden.delete(position) || state.hidden.add(position);
    showPlots();
    byId(id).querySelector(`[data-position="${position}"]`).focus();
  };
  return button;
}

function showPlot(id) {
  const [plot, legend, reason] = [".plot", ".legend", ".reason"].map((part) => byId(id).querySelector(part));
  const found = PLOTS[id]();
  const width = byId(id).clientWidth;
  const settings = `${width} ${[...state.hidden]}`;
  if (drawn[id]?.found === found && drawn[id].settings === settings) return;
  drawn[id] = { found, settings };
  plot.hidden = legend.hidden = Boolean(found.reason);
  reason.hidden = !found.reason;
  reason.textContent = found.reason ?? "";
  if (found.reason) return Plotly.purge(plot);
  const { data, layout } = structuredClone(isNarrow() ? found.narrow : found.wide);
  for (const trace of data) trace.visible = !state.hidden.has(+trace.legendgroup);
  // On a phone a drag should scroll the page.
  const dragmode = isNarrow() ? false : "zoom";
  Plotly.react(plot, data, { ...layout, width, dragmode, showlegend: false }, CONFIG);
  const positions = new Set(data.map((trace) => +trace.legendgroup));
  legend.replaceChildren(...[...positions].map((position) => legendEntry(id, position)));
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
  const sample = byId("picture").value;
  const src = dataset().pictures[sample];
  for (const part of byId("maps").querySelectorAll(".options, .maps")) part.hidden = !src;
  byId("maps").querySelector(".reason").hidden = Boolean(src);
  const panel = (map, title, detail) => make("figure", {},
    make("div", {}, make("img", { src, alt: "" }), map),
    make("figcaption", {}, make("bdi", {}, title), " ", detail && make("small", {}, detail)));
  const shown = src ? layers().filter(({ look }) => !state.hidden.has(look.position)) : [];
  const maps = shown.map(({ look, values }) => {
    const limit = values[sample].reduce((most, value) => Math.max(most, Math.abs(value)), 0);
    return panel(heatMap(values[sample], limit), look.name, `±${limit}`);
  });
  const input = src ? [panel(null, `Input ${dataset().inputs[sample]}`)] : [];
  byId("maps").querySelector(".maps").replaceChildren(...input, ...maps);
}

function showPlots() {
  Object.keys(PLOTS).forEach(showPlot);
  showMaps();
}

function offerInputs() {
  const { inputs, nInputs, pictures, sharesPlayers } = dataset();
  offer("sample", [...(sharesPlayers ? [["mean", "Mean of all"]] : []), ...inputs.entries()]);
  offer("picture", [...inputs.slice(0, pictures.length).entries()]);
  byId("kept").textContent =
    inputs.length < nInputs ? `This page holds the first ${inputs.length} of ${nInputs} inputs.` : "";
}

function preparePlots() {
  for (const id of Object.keys(PLOTS)) {
    byId(id).append(...["plot", "legend", "reason"].map((className) => make("div", { className })));
  }
  offer("magnitude", [[0, "Signed"], [1, "Magnitude"]]);
  offer("top", [[10, "Strongest 10"], [30, "Strongest 30"], [200, "Up to 200"]]);
  offer("best", [[5, "Best 5"], [Infinity, "All"]]);
  for (const id of ["sample", "magnitude", "top", "best"]) byId(id).onchange = () => showPlot("bar");
  offer("log", [[1, "Logarithmic"], [0, "Linear"]]);
  byId("log").onchange = () => showPlot("quadrant");
  byId("picture").onchange = showMaps;
  byId("alone").hidden = content.datasets.length > 1;
  let waiting;
  addEventListener("resize", () => {
    clearTimeout(waiting);
    waiting = setTimeout(showPlots, 100);
  });
}
