"use strict";
// Elements and charts. Strings only ever become text nodes, so nothing that a model wrote can become markup.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child != null && child !== false) element.append(child);
  return element;
}
const el = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const count = (value) => (value == null ? "–" : value.toLocaleString("en", { maximumFractionDigits: 0 }));
const figure = (value) => (value == null || value >= 1000 ? count(value) : String(Number(value.toPrecision(3))));
const times = (value) => (value == null ? "–" : `${value < 0.01 ? value.toPrecision(1) : value.toFixed(2)}×`);
const percent = (value) => `${Math.round(100 * value)}%`;
const words = (name) => name.replace(/[_-]/g, " ").replace("pytorch", "PyTorch");
const seriesColour = (index) => `var(--series-${index % 5})`;
const total = (values) => values.reduce((sum, value) => sum + value, 0);

const card = (id, title, ...children) => el("section", { class: "card", id }, title && el("h2", {}, title), children);
const note = (text) => el("p", { class: "note" }, text);
const notice = (text) => el("p", { class: "notice" }, text);
const action = (label, click, attributes = {}) => el("button", { class: "action", click, ...attributes }, label);
const swatch = (colour) => el("span", { class: "swatch", style: `background:${colour}` });

const tableRow = (tag, cells) => el("tr", {}, cells.map((cell) => el(tag, {}, cell)));
const table = (head, rows) =>
  el("table", {}, el("thead", {}, tableRow("th", head)), el("tbody", {}, rows.map((cells) => tableRow("td", cells))));

function bars(pairs, tone) {
  const most = Math.max(1, ...pairs.map(([, value]) => value));
  const bar = (value) => el("span", { class: `bar ${tone}`, style: `width:${(100 * value) / most}%` });
  const row = ([name, value]) => [el("span", {}, name), el("span", {}, bar(value)), el("span", {}, count(value))];
  return el("div", { class: "bars" }, pairs.map(row));
}

/** Buttons that choose among `options`, by label; `choose` gets the first at once. */
function tabs(options, choose) {
  const buttons = options.map(([label], index) => el("button", { click: () => press(index) }, label));
  function press(chosen) {
    buttons.forEach((button, index) => button.setAttribute("aria-pressed", index === chosen));
    choose(options[chosen][1]);
  }
  press(0);
  return el("span", { class: "tabs" }, buttons);
}

/** A logarithmic axis that holds the speedups and 1. */
function speedupAxis(speedups) {
  const low = Math.log2(speedups.reduce((a, b) => Math.min(a, b), 1)) - 0.2;
  const high = Math.log2(speedups.reduce((a, b) => Math.max(a, b), 1)) + 0.2;
  const step = high - low < 2.5 ? 0.5 : Math.ceil((high - low) / 7);
  const ticks = [];
  for (let power = Math.ceil(low / step) * step; power <= high; power += step) {
    const value = Number((2 ** power).toPrecision(power < 6 ? 2 : 4));
    ticks.push({ value, label: `${value}×`, line: value === 1 ? "par" : "rule" });
  }
  return { ticks, low: 2 ** low, high: 2 ** high, place: (value) => (Math.log2(value) - low) / (high - low) };
}

/** Each axis has `ticks`, and `place`, which maps a value to 0..1. `draw` gets the map from values to a point. */
function chart(label, [width, height], across, up, draw) {
  const [left, right, top, bottom] = [44, width - 12, 8, height - 22];
  const x = (value) => left + across.place(value) * (right - left);
  const y = (value) => bottom - up.place(value) * (bottom - top);
  return svg(
    "svg",
    { class: "chart", viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": label },
    across.ticks.map(({ value, label, line }) => [
      line && svg("line", { class: line, x1: x(value), x2: x(value), y1: top, y2: bottom }),
      svg("text", { x: x(value), y: height - 6, "text-anchor": "middle" }, label),
    ]),
    up.ticks.map(({ value, label, line }) => [
      svg("line", { class: line, x1: left, x2: right, y1: y(value), y2: y(value) }),
      svg("text", { x: left - 6, y: y(value) + 4, "text-anchor": "end" }, label),
    ]),
    draw((a, b) => [x(a), y(b)]),
  );
}

async function unpack(id) {
  const bytes = Uint8Array.from(atob(document.getElementById(id).textContent), (letter) => letter.charCodeAt(0));
  return new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"))).json();
}
