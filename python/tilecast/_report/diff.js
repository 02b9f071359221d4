// A comparison: its totals, and one figure at a time by kind, by module and by layer.

const FIGURES = [
  { key: "time_us", title: "Time", text: timeText, unit: "us", scale: 1 },
  { key: "dram_bytes", title: "DRAM traffic", text: bytesText, unit: "MB", scale: 1e-6 },
  ...(data.has_energy ? [{ key: "energy_j", title: "Energy", text: energyText, unit: "uJ", scale: 1e6 }] : []),
  { key: "macs", title: "MACs", text: countText, unit: "millions", scale: 1e-6 },
];
const [BETTER, WORSE, FAINT] = [COLOURS[0], COLOURS[3], "#cbd2d9"];
const MOST_BARS = 12;

const signed = (value, text) => (value ? `${value > 0 ? "+" : "-"}${text(Math.abs(value))}` : "0");

function changeColumns(chosen, rows) {
  const of = (row) => row[chosen.key];
  const largest = rows.reduce((most, row) => Math.max(most, Math.abs(of(row).change)), 0);
  const percent = ({ percent }) => (percent === null ? "new" : percent ? signed(percent, (size) => `${size.toFixed(1)}%`) : "");
  const others = FIGURES.filter((other) => other !== chosen && other.key !== "macs");
  return [
    ...["Before", "After"].map((title) => figureColumn(title, (row) => of(row)[title.toLowerCase()], chosen.text)),
    {
      ...figureColumn("Change", (row) => Math.abs(of(row).change)),
      text: (row) => `${row.is_shared_out && chosen.key !== "macs" ? "~ " : ""}${signed(of(row).change, chosen.text)}`,
    },
    { ...figureColumn("In percent", (row) => of(row).percent ?? Infinity), text: (row) => percent(of(row)) },
    { title: "", fill: (cell, row) => appendBar(cell, of(row).change / (largest || 1), true) },
    ...others.map(({ key, title, text }) => ({
      ...figureColumn(title, (row) => Math.abs(row[key].change)),
      text: (row) => signed(row[key].change, text),
    })),
  ];
}

// Names may be alike once they are cut short, so bars are placed by number.
function drawBars(id, labels, traces, title) {
  const layout = {
    ...PLOT_LAYOUT,
    height: 90 + 24 * MOST_BARS,
    xaxis: { title: { text: title }, tickformat: ",~r", nticks: 6, tickangle: 0 },
    yaxis: { tickvals: labels.map((_, at) => at), ticktext: labels.map(plotText), range: [Math.max(labels.length, 6) - 0.5, -0.5], automargin: true, ticklabelstandoff: 6, zeroline: false, showgrid: false },
    legend: LEGEND,
    showlegend: traces.length > 1,
  };
  const bars = traces.map((trace) => ({ type: "bar", orientation: "h", y: layout.yaxis.tickvals, hoverinfo: "x+text", ...trace }));
  Plotly.react(id, bars, layout, { ...PLOT_CONFIG, displayModeBar: false });
}

function drawPlots({ key, title, unit, scale }) {
  const changed = data.layers.filter((layer) => layer[key].change);
  const most = changed.sort((a, b) => Math.abs(b[key].change) - Math.abs(a[key].change)).slice(0, MOST_BARS);
  const changes = {
    x: most.map((layer) => layer[key].change * scale),
    hovertext: most.map((layer) => plotText(shortened(layer.name))),
    marker: { color: most.map((layer) => (layer[key].change > 0 ? WORSE : BETTER)) },
  };
  const labels = most.map((layer) => ending(layer.module || layer.name, 44));
  drawBars("largest", labels, [changes], most.length ? `${title}: after less before (${unit})` : "No layer changed");

  const larger = (kind) => Math.max(kind[key].before, kind[key].after);
  const kinds = data.kinds.filter(larger).sort((a, b) => larger(b) - larger(a)).slice(0, MOST_BARS);
  const side = (name, color) => ({ name, marker: { color }, x: kinds.map((kind) => kind[key][name.toLowerCase()] * scale) });
  drawBars("kinds", kinds.map((kind) => kind.name), [side("Before", FAINT), side("After", BETTER)], `${title} (${unit})`);
}

function fillLayerName(cell, layer) {
  appendLayer(cell, layer.name, layer.module);
  layer.sides?.forEach((names, side) => appendName(cell, `${side ? "After" : "Before"}: ${names.join(", ")}`).classList.add("aside"));
}

function showFigure() {
  const chosen = FIGURES[byId("figure").selectedIndex];
  drawPlots(chosen);
  showTree(byId("modules"), "Module", data.modules, changeColumns(chosen, data.modules));
  const name = { title: "Layer", value: (layer) => layer.name, fill: fillLayerName };
  const columns = [name, ...changeColumns(chosen, data.layers), wordColumn("Limited by", (layer) => layer.note)];
  const words = (layer) => `${layer.name} ${layer.module} ${layer.note}`;
  showSortable(byId("layers"), data.layers, columns, { sortBy: "Change", filter: byId("filter"), words });
}

byId("heading").textContent = data.heading;
[byId("before").textContent, byId("after").textContent] = data.sides;
byId("verdict").textContent = data.verdict;
byId("verdict").classList.toggle("overloaded", data.is_slower);
byId("matching").textContent = data.matching;
if (data.layers.some((layer) => layer.is_shared_out)) byId("shared-out").textContent = data.shared_out_note;
for (const id of ["totals", "parts"]) {
  appendRow(byId(id), ["", "Before", "After", "Change", ""], "th");
  for (const cells of data[id]) appendRow(byId(id), cells);
}
for (const text of data.differences) append(byId("differences"), "li", text);
if (!data.differences.length) append(byId("differences"), "li", "Nothing in the target, the formats or the inputs' shapes.");
byId("by-module").hidden = !data.modules.length;
fillSelect(byId("figure"), FIGURES.map((each) => each.title), showFigure);
showFigure();
