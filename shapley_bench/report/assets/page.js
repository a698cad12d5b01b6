// The selectors, the verdict and the table. Names are only ever set as text.
"use strict";

let content;
const state = { dataset: 0, budget: 0, metric: 0, budgetChosen: false, sort: null, hidden: new Set() };
const byId = (id) => document.getElementById(id);
const dataset = () => content.datasets[state.dataset];
const view = () => dataset().views[state.budget];
const metric = () => dataset().columns[state.metric];

function make(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter((child) => child || child === 0));
  return node;
}

// Options are [value, text]. The choice stays if it is still on offer.
function offer(id, options, chosen = byId(id).value) {
  const select = byId(id);
  select.replaceChildren(...options.map(([value, text]) => new Option(text, value)));
  if (options.some(([value]) => String(value) === String(chosen))) select.value = chosen;
}

function named(look, shape = look.symbol) {
  const key = make("span", { className: `key ${shape}` });
  key.style.backgroundColor = look.colour;
  return [key, make("bdi", {}, look.name)];
}

const badge = (text, title = "") => make("span", { className: `mark ${text}`, title }, text);

function cells() {
  const budget = content.budgets[state.budget];
  return dataset().cells.filter((cell) => cell.budget === null || cell.budget === budget);
}

// Cells without a score come last, whichever way the rest run.
function byScore(column, descending) {
  return (a, b) => {
    const [x, y] = [a.scores[column], b.scores[column]];
    return x && y ? (x[0] - y[0]) * (descending ? -1 : 1) : !x - !y;
  };
}

// Equal scores share a rank.
function rank(cell, column) {
  if (!cell.ranked || !cell.scores[column]) return null;
  const compare = byScore(column, dataset().columns[column].up);
  return 1 + cells().filter((other) => other.ranked && compare(other, cell) < 0).length;
}

function showVerdict() {
  byId("question").replaceChildren(
    make("bdi", {}, dataset().name), ": the best by ", make("bdi", {}, metric().label),
    ` at ${view().label}`);
  const picks = view().picks[state.metric].map((pick) =>
    make("div", { className: "pick" },
      make("small", {}, pick.title),
      make("h3", {}, ...named(content.looks[pick.explainer])),
      make("p", {}, pick.score),
      make("p", {}, pick.cost),
      pick.remark && make("p", { className: "remark" }, pick.remark)));
  const none = make("p", { className: "reason" }, "No explainer can be ranked here. The table says why.");
  byId("picks").replaceChildren(...(picks.length ? picks : [none]));
  byId("facts").replaceChildren(
    ...dataset().facts.flatMap(([name, fact]) => [make("dt", {}, name), make("dd", {}, fact)]));
}

function showWinners() {
  const rows = content.datasets.map((data, d) => {
    const column = data.columns.findIndex(({ name }) => name === metric().name);
    const winners = data.views.map((own, b) => {
      const pick = own.picks[column]?.[0];
      const button = pick && make("button", { onclick: () => choose(d, b) },
        ...named(content.looks[pick.explainer]));
      const chosen = d === state.dataset && b === state.budget;
      return make("td", { className: chosen ? "chosen" : "" }, button || "–");
    });
    return make("tr", {}, make("th", { scope: "row" }, data.name), ...winners);
  });
  const headings = ["Winners", ...content.budgets.map((budget) => `${budget} per player`)];
  byId("winners").parentNode.hidden = rows.length * content.budgets.length === 1;
  byId("winners").replaceChildren(
    make("thead", {}, make("tr", {}, ...headings.map((text) => make("th", {}, text)))),
    make("tbody", {}, ...rows));
}

function sorted() {
  const { column, descending } = state.sort ?? { column: "rank", descending: false };
  const sign = descending ? -1 : 1;
  const name = (cell) => content.looks[cell.look].name;
  const group = (cell) => (cell.status !== "ok" ? 2 : cell.ranked ? 0 : 1);
  const compare = {
    name: (a, b) => sign * name(a).localeCompare(name(b)),
    rank: (a, b) => group(a) - group(b) || byScore(state.metric, metric().up !== descending)(a, b),
  };
  return cells().sort(compare[column] ?? byScore(column, descending));
}

function heading(column, text, className, hint = "", descending = false) {
  const now = state.sort ?? { column: "rank", descending: false };
  const onclick = () => {
    state.sort = { column, descending: now.column === column ? !now.descending : descending };
    showTable();
    byId(`sort-${column}`).focus();
  };
  const button = make("button", { id: `sort-${column}`, onclick },
    make("span", {}, text), hint && make("small", {}, hint));
  const node = make("th", { className, scope: "col" }, button);
  if (now.column === column) node.setAttribute("aria-sort", now.descending ? "descending" : "ascending");
  return node;
}

function row(cell) {
  const ok = cell.status === "ok";
  const explain = (mark) => (mark === "caveat" ? cell.caveat : content.marks[mark]);
  const marks = ok ? cell.marks.map((mark) => badge(mark, explain(mark))) : [badge(cell.status)];
  const scores = cell.scores.map((score, i) => {
    const top = i < dataset().nMetrics && rank(cell, i) === 1;
    const className = `number${i === state.metric ? " chosen" : ""}${top ? " top" : ""}`;
    return make("td", { className }, score ? score[1] : "–", score?.[2] && make("small", {}, score[2]));
  });
  const message = make("td", { className: "message", colSpan: scores.length }, make("div", {}, cell.note));
  return make("tr", { className: cell.ranked ? "" : "unranked" },
    make("td", { className: "number" }, rank(cell, state.metric)),
    make("th", { className: "name", scope: "row" }, make("span", {}, ...named(content.looks[cell.look])), ...marks),
    ...(ok ? scores : [message]));
}

function showTable() {
  const headings = dataset().columns.map(({ label, up }, i) =>
    heading(i, label, `number${i === state.metric ? " chosen" : ""}`, up ? "higher" : "lower", up));
  byId("scores").replaceChildren(
    make("thead", {}, make("tr", {}, heading("rank", "#", "number"), heading("name", "Explainer", "name"), ...headings)),
    make("tbody", {}, ...sorted().map(row)));
  const used = new Set(cells().flatMap((cell) => cell.marks));
  const marks = Object.entries(content.marks).filter(([mark]) => used.has(mark));
  const caveats = cells().filter((cell) => cell.marks.includes("caveat"));
  byId("notes").replaceChildren(
    ...dataset().notes.map((note) => make("li", {}, note)),
    ...marks.map(([mark, meaning]) => make("li", {}, badge(mark), meaning)),
    ...caveats.map((cell) => make("li", {}, ...named(content.looks[cell.look]), `: ${cell.caveat}`)));
}

// The metric stays chosen if the next dataset has it.
function choose(d, b, wanted = metric().name) {
  const data = content.datasets[d];
  const metrics = data.columns.slice(0, data.nMetrics);
  const kept = metrics.findIndex(({ name }) => name === wanted);
  if (d !== state.dataset || kept !== state.metric) state.sort = null;
  Object.assign(state, { dataset: d, budget: b, metric: kept < 0 ? data.metric : kept });
  offer("dataset", content.datasets.map(({ name }, i) => [i, name]), d);
  offer("budget", data.views.map(({ label }, i) => [i, label]), b);
  offer("metric", metrics.map(({ label }, i) => [i, label]), state.metric);
  showVerdict();
  showWinners();
  showTable();
  offerInputs();
  showPlots();
}

async function unpack(text) {
  const bytes = Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

addEventListener("DOMContentLoaded", async () => {
  content = await unpack(byId("content").textContent);
  byId("machine").textContent = content.machine;
  byId("plain").hidden = true;
  byId("report").hidden = false;
  // Until the reader picks a budget, each dataset opens at the largest that ranks samplers.
  byId("dataset").onchange = ({ target: { value } }) =>
    choose(+value, state.budgetChosen ? state.budget : content.datasets[value].budget);
  byId("budget").onchange = ({ target }) => {
    state.budgetChosen = true;
    choose(state.dataset, +target.value);
  };
  byId("metric").onchange = ({ target }) =>
    choose(state.dataset, state.budget, dataset().columns[target.value].name);
  preparePlots();
  choose(0, dataset().budget, null);
});
