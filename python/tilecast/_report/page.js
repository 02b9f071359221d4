// What all pages share. Names from models reach the page only through textContent and plotText.
"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const COLOURS = ["#4e79a7", "#f28e2b", "#59a14f", "#e15759", "#76b7b2", "#b07aa1", "#edc948", "#9c755f"];
const PLOT_CONFIG = {
  responsive: true,
  displaylogo: false,
  modeBarButtons: [["zoom2d", "pan2d", "zoomIn2d", "zoomOut2d", "resetScale2d", "toImage"]],
};
const PLOT_LAYOUT = { font: { family: "system-ui, sans-serif" }, margin: { t: 28, r: 10, b: 45, l: 65 } };
const LEGEND = { orientation: "h", y: 1, yanchor: "bottom" };

const byId = (id) => document.getElementById(id);

function append(parent, tag, text = "", className = "") {
  const element = parent.appendChild(document.createElement(tag));
  element.textContent = text;
  if (className) element.className = className;
  return element;
}

// A line may end between the parts of a name, but not inside a word or a number. A long name shows whole on a click.
function appendName(parent, name) {
  const element = append(parent, "div", "", "name");
  name.split(/(?<=[+/(]|\D[.,]|[.,](?=\D))/).forEach((part, at) => {
    if (at) append(element, "wbr");
    element.append(part);
  });
  element.addEventListener("click", () => element.classList.toggle("whole"));
  return element;
}

function appendRow(table, cells, tag = "td") {
  const row = append(table, "tr");
  for (const cell of cells) append(row, tag, cell);
  return row;
}

// Plotly reads tags in its labels.
const plotText = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

const numberFormat = new Intl.NumberFormat("en-US", { maximumFractionDigits: 2 });
const figure = (value) => numberFormat.format(value);
const shortened = (name) => (name.length > 90 ? `${name.slice(0, 44)}...${name.slice(-43)}` : name);

// As many of a path's last parts as fit, or else the start of the very last.
function ending(name, letters) {
  if (name.length <= letters) return name;
  const parts = name.slice(-letters).split(/(?<=[./])/).slice(1).join("");
  const last = name.split(/[./]/).at(-1) || name;
  return parts ? `\u2026${parts}` : last.length <= letters ? last : `${last.slice(0, letters - 1)}\u2026`;
}

function scaled(value, units) {
  let power = 0;
  for (; value >= 1000 && power + 1 < units.length; ++power) value /= 1000;
  return `${value.toFixed(power ? 1 : 0)} ${units[power]}`.trim();
}
const bytesText = (bytes) => scaled(bytes, ["B", "kB", "MB", "GB", "TB"]);
const countText = (count) => scaled(count, ["", "k", "M", "G", "T"]);
const energyText = (joules) => scaled(joules * 1e9, ["nJ", "uJ", "mJ", "J", "kJ"]);
const timeFormat = new Intl.NumberFormat("en-US", { minimumFractionDigits: 1, maximumFractionDigits: 1 });
const timeText = (us) => `${timeFormat.format(us)} us`;

// With as many ticks as have room for their labels. The range is in powers of ten.
function logAxis([low, high], pixels, labelPixels) {
  const decade = pixels / (high - low);
  const dtick = decade * Math.log10(2) >= labelPixels ? "D2" : Math.ceil(labelPixels / decade);
  return { type: "log", dtick, minorloglabels: "complete", tickformat: ",~r", hoverformat: ".3~g", tickangle: 0 };
}

function fillSelect(select, labels, onChange) {
  for (const label of labels) append(select, "option", label);
  select.addEventListener("change", onChange);
}
