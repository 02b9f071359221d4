// A sweep's or a plan's points on two axes of the reader's choice. `data.signs` is 1 for a column where less is better,
// else -1. A plan also has `data.limits`, its goals, and puts its points into groups.

function paretoFront(points, x, y) {
  const cost = (point, key) => data.signs[key] * point.values[key];
  const front = [];
  for (const point of [...points].sort((a, b) => cost(a, x) - cost(b, x) || cost(a, y) - cost(b, y))) {
    const last = front.at(-1);
    const ties = last && cost(point, x) === cost(last, x) && cost(point, y) === cost(last, y);
    if (!last || ties || cost(point, y) < cost(last, y)) front.push(point);
  }
  return front;
}

function draw() {
  const [x, y] = [byId("x").value, byId("y").value];
  const points = data.points.filter((point) => x in point.values && y in point.values);
  const front = paretoFront(points, x, y);
  const trace = (name, members, mode, marker) => ({
    name: plotText(name),
    mode,
    marker: { size: 9, ...marker },
    x: members.map((point) => point.values[x]),
    y: members.map((point) => point.values[y]),
    hovertext: members.map((point) => plotText(point.label)),
    hoverinfo: "x+y+text",
  });
  const distinct = (key) => [...new Set(data.points.map((point) => point[key]))];
  const groups = distinct("group").map((group) => {
    const { colour, is_hollow } = data.points.find((point) => point.group === group);
    const color = group ? COLOURS[distinct("colour").indexOf(colour) % COLOURS.length] : "#9aa5b1";
    const members = points.filter((point) => point.group === group);
    return trace(group ?? "All points", members, "markers", { color, symbol: is_hollow ? "circle-open" : "circle" });
  });
  const traces = [...groups, trace("Pareto front", front, data.limits ? "lines" : "lines+markers", { color: COLOURS[3] })];
  const axis = (key, pixels, labelPixels) => {
    const values = points.map((point) => point.values[key]).sort((a, b) => a - b);
    const isWide = data.limits && values[0] > 0 && values.at(-1) > 10 * values[0];
    const title = { text: `${plotText(key)} (${data.signs[key] > 0 ? "less" : "more"} is better)`, standoff: 12 };
    return isWide ? { title, ...logAxis([values[0], values.at(-1)].map(Math.log10), pixels, labelPixels) } : { title };
  };
  const goalLine = (along, across, key) => ({
    type: "line",
    line: { dash: "dot", width: 1 },
    label: { text: "goal", textposition: "end" },
    [`${across}ref`]: "paper",
    [`${across}0`]: 0,
    [`${across}1`]: 1,
    [`${along}0`]: data.limits[key],
    [`${along}1`]: data.limits[key],
  });
  const shapes = [["x", "y", x], ["y", "x", y]].filter((each) => data.limits?.[each[2]]).map((each) => goalLine(...each));
  const axes = { xaxis: axis(x, byId("pareto").clientWidth / 2, 56), yaxis: { ...axis(y, 380, 18), automargin: true } };
  Plotly.react("pareto", traces, { ...PLOT_LAYOUT, ...axes, shapes, height: 520 }, PLOT_CONFIG);

  byId("front").replaceChildren();
  const header = append(byId("front"), "tr");
  for (const title of ["Point", x, y]) append(header, "th", title);
  for (const point of front) {
    const row = append(byId("front"), "tr");
    for (const text of [point.label, figure(point.values[x]), figure(point.values[y])]) append(row, "td", text);
  }
}

byId("heading").textContent = data.heading;
for (const sentence of data.sentences ?? []) append(byId("sentences"), "p", sentence);
for (const id of ["x", "y"]) {
  fillSelect(byId(id), Object.keys(data.signs), draw);
  byId(id).value = data[id];
}
draw();
