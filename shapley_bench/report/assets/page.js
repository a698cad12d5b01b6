// The selectors, the verdict and the table. Names are only ever set as text.
"use strict";

let content;
// What the reader chose, as it stands in the address. What is not on offer falls back.
let choices;
const byId = (id) => document.getElementById(id);
const at = (id) => byId(id).selectedIndex;
const dataset = () => content.datasets[at("dataset")];
const view = () => dataset().views[at("budget")];
const metric = () => dataset().columns[at("metric")];

function make(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter(Boolean));
  return node;
}

// Options are [value, text].
function offer(id, options, fallback = options[0]?.[0]) {
  const select = byId(id);
  select.replaceChildren(...options.map(([value, text]) => new Option(text, value)));
  const known = options.some(([value]) => String(value) === choices.get(id));
  select.value = known ? choices.get(id) : fallback;
}

// A change is a value, or a list of them.
function choose(changes) {
  for (const [key, values] of Object.entries(changes)) {
    choices.delete(key);
    for (const value of [values].flat()) choices.append(key, value);
  }
  show();
  try {
    history.replaceState(null, "", `#${choices}`);
  } catch {
    // A page inside a notebook's frame has no address of its own.
  }
}

function named(look, shape = look.symbol) {
  const key = make("span", { className: `key ${shape}` });
  key.style.backgroundColor = look.colour;
  return make("span", { className: "named" }, key, make("bdi", {}, look.name));
}

const badge = (text, title = "") => make("span", { className: `mark ${text}`, title }, text);

function define(id, pairs) {
  byId(id).replaceChildren(...pairs.flatMap(([term, text]) => [make("dt", {}, term), make("dd", {}, text)]));
}

// The explainers at this budget, best first by a metric.
function standings(column = at("metric")) {
  return view().standings[column].map(([rank, i]) => {
    const cell = dataset().cells[i];
    return { ...cell, rank, marks: view().marks[i], look: content.looks[cell.look] };
  });
}

function showVerdict() {
  byId("question").replaceChildren(
    make("bdi", {}, dataset().name), ": the best by ", make("bdi", {}, metric().label),
    ` at ${view().label}`);
  const picks = view().picks[at("metric")].map((pick) =>
    make("div", { className: `pick${pick.looks.length > 1 ? " tied" : ""}` },
      make("small", {}, pick.title),
      make("h3", {}, ...pick.looks.map((i) => named(content.looks[i]))),
      make("p", {}, pick.score),
      make("p", {}, pick.cost),
      pick.remark && make("p", { className: "remark" }, pick.remark)));
  const none = make("p", { className: "reason" }, "No explainer can be ranked here. The table says why.");
  byId("picks").replaceChildren(...(picks.length ? picks : [none]));
  byId("remarks").textContent = view().remarks.join(" ");
  define("facts", dataset().facts);
}

function winner(data, b) {
  const pick = data.views[b].picks[data.columns.findIndex(({ name }) => name === metric().name)]?.[0];
  const onclick = () => choose({ dataset: data.name, budget: content.budgets[b] });
  const button = pick && make("button", { onclick },
    pick.looks.length > 1 ? `${pick.looks.length} tied` : named(content.looks[pick.looks[0]]),
    pick.close && make("small", {}, "intervals overlap"));
  return make("td", { className: data === dataset() && b === at("budget") ? "chosen" : "" }, button || "–");
}

function showWinners() {
  const rows = content.datasets.map((data) =>
    make("tr", {}, make("th", { scope: "row" }, data.name), ...data.views.map((_, b) => winner(data, b))));
  const headings = [`Best by ${metric().label}`, ...content.budgets.map((budget) => `${budget} per player`)];
  byId("winners").parentNode.hidden = rows.length * content.budgets.length === 1;
  byId("winners").replaceChildren(
    make("thead", {}, make("tr", {}, ...headings.map((text) => make("th", {}, text)))),
    make("tbody", {}, ...rows));
}

// A column's name, or "#" for the rank and "@" for the explainer's name.
function sortKey() {
  const known = ["@", ...dataset().columns.map(({ name }) => name)];
  return known.includes(choices.get("sort")) ? choices.get("sort") : "#";
}

// Those that are not ranked, and those without a score, stay below whichever way the rest run.
function sorted() {
  const sign = choices.has("reverse") ? -1 : 1;
  if (sortKey() === "@") return standings().sort((a, b) => sign * a.look.name.localeCompare(b.look.name));
  const i = dataset().columns.findIndex(({ name }) => name === sortKey());
  const value = (row) => (i < 0 ? row.rank : row.scores[i]?.[0] * (dataset().columns[i].up ? -1 : 1));
  const group = (row) => 4 * Boolean(row.stopped) + 2 * !row.rank + Number.isNaN(value(row));
  return standings().sort((a, b) => group(a) - group(b) || sign * (value(a) - value(b)) || 0);
}

function heading(key, text, className, hint = "", up = false) {
  const [now, reverse] = [sortKey() === key, choices.has("reverse")];
  const onclick = () => {
    choose({ sort: key, reverse: now && !reverse ? 1 : [] });
    byId("scores").querySelector("[aria-sort] button").focus();
  };
  const button = make("button", { onclick }, make("span", {}, text), hint && make("small", {}, hint));
  const node = make("th", { className, scope: "col" }, button);
  if (now) node.setAttribute("aria-sort", up !== reverse ? "descending" : "ascending");
  return node;
}

function row(own, columns) {
  const explain = (mark) => (mark === "caveat" ? own.caveat : content.marks[mark]);
  const marks = own.stopped ? [badge(own.stopped)] : own.marks.map((mark) => badge(mark, explain(mark)));
  const scores = columns.map(({ i, className, leaders }) =>
    make("td", { className: className + (leaders.includes(own.look) ? " top" : "") },
      own.scores[i]?.[1] ?? "–", own.scores[i]?.[2] && make("small", {}, own.scores[i][2])));
  const message = make("td", { className: "message", colSpan: scores.length }, make("div", {}, own.note));
  const tied = own.rank && standings().filter(({ rank }) => rank === own.rank).length > 1;
  return make("tr", { className: own.rank ? "" : "unranked" },
    make("td", { className: "number" }, own.rank, tied && make("small", {}, "tied")),
    make("th", { className: "name", scope: "row" }, named(own.look), ...marks),
    ...(own.stopped ? [message] : scores));
}

// The chosen metric comes first, so that a phone shows it.
function tableColumns() {
  const columns = dataset().columns.map((column, i) => {
    const leaders = i < dataset().nMetrics ? standings(i).filter(({ rank }) => rank === 1) : [];
    const className = `number${i === at("metric") ? " chosen" : ""}`;
    return { ...column, i, className, leaders: leaders.map(({ look }) => look) };
  });
  return [...columns.splice(at("metric"), 1), ...columns];
}

function showTable() {
  const columns = tableColumns();
  const headings = columns.map(({ name, label, className, up }) =>
    heading(name, label, className, up ? "higher" : "lower", up));
  byId("scores").replaceChildren(
    make("thead", {}, make("tr", {}, heading("#", "#", "number"), heading("@", "Explainer", "name"), ...headings)),
    make("tbody", {}, ...sorted().map((own) => row(own, columns))));
  const used = new Set(standings().flatMap(({ marks }) => marks));
  const marks = Object.entries(content.marks).filter(([mark]) => used.has(mark));
  const caveats = standings().filter(({ marks }) => marks.includes("caveat"));
  byId("notes").replaceChildren(
    ...dataset().notes.map((note) => make("li", {}, note)),
    ...marks.map(([mark, meaning]) => make("li", {}, badge(mark), meaning)),
    ...caveats.map(({ look, caveat }) => make("li", {}, named(look), `: ${caveat}`)));
}

function show() {
  offer("dataset", content.datasets.map(({ name }) => [name, name]));
  const { budget, columns, nMetrics, metric: usual, terms } = dataset();
  offer("budget", content.budgets.map((own) => [own, `${own} per player`]), budget);
  offer("metric", columns.slice(0, nMetrics).map(({ name, label }) => [name, label]), usual);
  showVerdict();
  showWinners();
  showTable();
  define("terms", terms);
  showPlots();
}

function readAddress() {
  choices = new URLSearchParams(location.hash.slice(1));
  show();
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
  for (const select of document.querySelectorAll("select")) {
    select.onchange = () => choose({ [select.id]: select.value });
  }
  byId("metric").onchange = ({ target }) => {
    choose({ metric: target.value, sort: [], reverse: [] });
    byId("scores").parentNode.scrollLeft = 0;
  };
  byId("to-terms").onclick = () => byId("terms").parentNode.scrollIntoView();
  addEventListener("hashchange", readAddress);
  preparePlots();
  readAddress();
});
