// A sweep's points on two axes of the reader's choice. `data.signs` is 1 for a column where less is better, else -1.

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
  const trace = (name, members, mode, color) => ({
    name,
    mode,
    marker: { color, size: 9 },
    x: members.map((point) => point.values[x]),
    y: members.map((point) => point.values[y]),
    hovertext: members.map((point) => plotText(point.label)),
    hoverinfo: "x+y+text",
  });
  const axis = (key) => ({ title: { text: `${plotText(key)} (${data.signs[key] > 0 ? "less" : "more"} is better)` } });
  const traces = [trace("All points", points, "markers", "#9aa5b1"), trace("Pareto front", front, "lines+markers", COLOURS[3])];
  Plotly.react("pareto", traces, { ...PLOT_LAYOUT, xaxis: axis(x), yaxis: axis(y), height: 520 }, PLOT_CONFIG);

  byId("front").replaceChildren();
  const header = append(byId("front"), "tr");
  for (const title of ["Point", x, y]) append(header, "th", title);
  for (const point of front) {
    const row = append(byId("front"), "tr");
    for (const text of [point.label, figure(point.values[x]), figure(point.values[y])]) append(row, "td", text);
  }
}

byId("heading").textContent = data.heading;
for (const id of ["x", "y"]) {
  fillSelect(byId(id), Object.keys(data.signs), draw);
  byId(id).value = data[id];
}
draw();
