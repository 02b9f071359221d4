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

const byId = (id) => document.getElementById(id);

function append(parent, tag, text = "") {
  const element = parent.appendChild(document.createElement(tag));
  element.textContent = text;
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

function fillSelect(select, labels, onChange) {
  for (const label of labels) append(select, "option", label);
  select.addEventListener("change", onChange);
}
