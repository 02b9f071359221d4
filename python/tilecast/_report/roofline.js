// The roofline. A layer's rate is over the time in which any of its commands runs, so fetching its weights early counts.

const ROOFLINE_HEIGHT = 360;
const MOST_ROOFLINE_LABELS = 6;
const ROOFLINE_LABEL = { letters: 22, letterWidth: 7, height: 16, gap: 12 };

// The slowest layer of each cluster is named in the nearest place where that covers no other name, no point and not the roof.
function labelsApart(points, obstacles, pixelOf, [width, height]) {
  const { letters, letterWidth, height: tall, gap } = ROOFLINE_LABEL;
  const taken = [...points, ...obstacles].map(pixelOf).map(([x, y]) => [x - 4, y - 4, x + 4, y + 4]);
  const [labels, tried] = [[], []];
  for (const point of [...points].sort((a, b) => b.time_us - a.time_us)) {
    const [text, [x, y]] = [ending(point.label, letters), pixelOf(point)];
    if (tried.length === MOST_ROOFLINE_LABELS || tried.some((other) => Math.hypot(other[0] - x, other[1] - y) < tall)) continue;
    tried.push([x, y]);
    const wide = text.length * letterWidth;
    const shifts = [0, -1, 1, -2, 2, -3].flatMap((rows) => [1, -1].map((side) => [side * (wide / 2 + gap), rows * (tall + 2)]));
    const boxOf = ([dx, dy]) => [x + dx - wide / 2, y + dy - tall / 2, x + dx + wide / 2, y + dy + tall / 2];
    const isFree = ([left, low, right, high]) =>
      left >= 0 && low >= 0 && right <= width && high <= height &&
      taken.every((other) => right <= other[0] || other[2] <= left || high <= other[1] || other[3] <= low);
    const shift = shifts.find((each) => isFree(boxOf(each)));
    if (!shift) continue;
    taken.push(boxOf(shift));
    const at = { x: Math.log10(point.x), y: Math.log10(point.y), ax: shift[0], ay: -shift[1] };
    const line = { arrowhead: 0, arrowwidth: 0.7, arrowcolor: "#9aa5b1", standoff: 4 };
    labels.push({ ...at, ...line, text: plotText(text), borderpad: 0, font: { size: 10, color: "#52606d" } });
  }
  return labels;
}

function showRoofline({ layers, macs, dram_bytes, device_us, peak_macs_per_us, peak_dram_bytes_per_us }) {
  const intensity = (layer) => layer.macs / layer.dram_bytes;
  const tera = (macsPerUs) => macsPerUs / 1e6;
  const working = layers.filter((layer) => layer.macs > 0 && layer.active_us > 0);
  const whole = macs && dram_bytes ? [{ name: "The whole call", macs, dram_bytes, active_us: device_us }] : [];
  const ridge = peak_macs_per_us / peak_dram_bytes_per_us;
  const intensities = [ridge, ...[...working.filter((layer) => layer.dram_bytes), ...whole].map(intensity)].sort((a, b) => a - b);
  const [left, right] = [intensities[0] / 2, intensities.at(-1) * 2];
  const placed = (layer) => ({ ...layer, x: Math.min(intensity(layer), right), y: tera(layer.macs / layer.active_us) });
  const [points, star] = [working.map(placed), whole.map(placed)];
  const trace = (name, members, marker) => ({
    name,
    marker,
    mode: "markers",
    hoverinfo: "x+y+text",
    x: members.map((point) => point.x),
    y: members.map((point) => point.y),
    hovertext: members.map((point) => plotText(shortened(point.name))),
  });
  const corners = [left, ridge, right];
  const roofAt = (x) => tera(Math.min(x * peak_dram_bytes_per_us, peak_macs_per_us));
  const roof = corners.map(roofAt);
  const alongRoof = Array.from({ length: 100 }, (_, at) => left * (right / left) ** (at / 99)).map((x) => ({ x, y: roofAt(x) }));
  const traces = [
    { name: "Peak rates", mode: "lines", line: { color: "#1f2933" }, x: corners, y: roof },
    trace("Layers", points.filter((point) => point.dram_bytes), { color: COLOURS[0], opacity: 0.7, size: 8 }),
    trace("No DRAM traffic", points.filter((point) => !point.dram_bytes), { color: COLOURS[2], symbol: "triangle-right" }),
    trace("Whole call", star, { color: COLOURS[3], symbol: "star", size: 14 }),
  ];
  const lowest = [...points, ...star].reduce((least, point) => Math.min(least, point.y), roof[0]);
  const ranges = [[left, right * 1.2], [lowest / 2, roof[2] * 2]].map((range) => range.map(Math.log10));

  const plot = byId("roofline");
  function draw() {
    const margin = { ...PLOT_LAYOUT.margin, t: plot.clientWidth < 560 ? 56 : 32, l: 80, autoexpand: false };
    const size = [plot.clientWidth - margin.l - margin.r, ROOFLINE_HEIGHT - margin.t - margin.b];
    const pixelOf = ({ x, y }) => [x, y].map((value, at) => (size[at] * (Math.log10(value) - ranges[at][0])) / (ranges[at][1] - ranges[at][0]));
    const axis = (text, at) => ({ ...logAxis(ranges[at], size[at], at ? 18 : 48), range: [...ranges[at]], title: { text } });
    const layout = { xaxis: axis("MACs per DRAM byte", 0), yaxis: axis("TMAC/s", 1), legend: LEGEND, height: ROOFLINE_HEIGHT };
    const annotations = labelsApart(points, [...star, ...alongRoof], pixelOf, size);
    Plotly.react(plot, traces, { ...PLOT_LAYOUT, ...layout, margin, annotations }, PLOT_CONFIG);
  }
  draw();
  new ResizeObserver(() => plot.isConnected && draw()).observe(plot);
}
