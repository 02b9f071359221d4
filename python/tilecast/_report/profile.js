// A profile's report, but for its timeline.

const ROWS_AT_A_TIME = 200;
const LAYER_COLUMNS = {
  name: "Layer",
  kind: "Kind",
  start_us: "Start (us)",
  time_us: "Time (us)",
  compute_us: "Compute",
  dma_us: "Exposed DMA",
  sync_us: "Sync",
  host_us: "Host",
  macs: "MACs",
  dram_bytes: "DRAM bytes",
  energy_uj: "Energy (uJ)",
  limit: "Limited by",
};
const LEGEND = { orientation: "h", y: 1, yanchor: "bottom" };

function showSummary({ headlines, findings, trust, summary }) {
  for (const cells of headlines) appendRow(byId("headlines"), cells);
  for (const finding of findings) append(byId("findings"), "li", finding);
  for (const sentence of trust) append(byId("trust"), "li", sentence);
  for (const assumption of summary.assumptions) append(byId("assumptions"), "p", `Assumed: ${assumption}`);
}

// A layer's rate is over the time in which any of its commands runs, so fetching its weights early counts too.
function showRoofline({ layers, macs, dram_bytes, device_us, peak_macs_per_us, peak_dram_bytes_per_us }) {
  const intensity = (layer) => layer.macs / layer.dram_bytes;
  const tera = (macsPerUs) => macsPerUs / 1e6;
  const working = layers.filter((layer) => layer.macs > 0 && layer.active_us > 0);
  const whole = macs && dram_bytes ? [{ name: "The whole call", macs, dram_bytes, active_us: device_us }] : [];
  const fed = working.filter((layer) => layer.dram_bytes > 0);
  const ridge = peak_macs_per_us / peak_dram_bytes_per_us;
  const intensities = [ridge, ...[...fed, ...whole].map(intensity)].sort((a, b) => a - b);
  const [left, right] = [intensities[0] / 2, intensities.at(-1) * 2];
  const points = (name, members, marker) => ({
    name,
    marker,
    mode: "markers",
    hoverinfo: "x+y+text",
    x: members.map((layer) => Math.min(intensity(layer), right)),
    y: members.map((layer) => tera(layer.macs / layer.active_us)),
    hovertext: members.map((layer) => plotText(shortened(layer.name))),
  });
  const roof = [left, ridge, right];
  const traces = [
    {
      name: "Peak rates",
      mode: "lines",
      line: { color: "#1f2933" },
      x: roof,
      y: roof.map((x) => tera(Math.min(x * peak_dram_bytes_per_us, peak_macs_per_us))),
    },
    points("Layers", fed, { color: COLOURS[0], opacity: 0.7, size: 8 }),
    points("Without DRAM traffic", working.filter((layer) => !layer.dram_bytes), { color: COLOURS[2], symbol: "triangle-right" }),
    points("Whole call", whole, { color: COLOURS[3], symbol: "star", size: 14 }),
  ];
  const axis = (text) => ({ type: "log", dtick: "D2", minorloglabels: "complete", tickformat: ",~g", title: { text }, hoverformat: ".3~g" });
  const layout = { xaxis: axis("MACs per DRAM byte"), yaxis: axis("TMAC/s"), legend: LEGEND, height: 340 };
  Plotly.newPlot("roofline", traces, { ...PLOT_LAYOUT, ...layout }, PLOT_CONFIG);
}

function showUsage({ per_chiplet, device_us }) {
  const units = { engines_us: "Engines", tensor_us: "Tensor unit", vector_us: "Vector unit", dma_us: "DMA" };
  const traces = Object.entries(units).map(([key, name]) => ({
    name,
    type: "bar",
    x: per_chiplet.map(({ device, chiplet }) => `${device}.${chiplet}`),
    y: per_chiplet.map((usage) => (device_us ? usage[key] / device_us : 0)),
  }));
  const layout = {
    xaxis: { type: "category", title: { text: "Device.chiplet" } },
    yaxis: { range: [0, 1], tickformat: ".0%", title: { text: "Busy, of the time on the device" } },
    colorway: COLOURS,
    legend: LEGEND,
    height: 340,
  };
  Plotly.newPlot("usage", traces, { ...PLOT_LAYOUT, ...layout }, PLOT_CONFIG);
}

function showLayers({ layers }) {
  const table = byId("layers");
  const isFigure = (key) => typeof layers[0]?.[key] === "number";
  let [sortKey, sign, shown] = ["time_us", -1, ROWS_AT_A_TIME];

  function draw() {
    const wanted = byId("filter").value.toLowerCase();
    const rows = layers.filter((layer) => `${layer.name} ${layer.kind} ${layer.limit}`.toLowerCase().includes(wanted));
    rows.sort((a, b) => sign * ((a[sortKey] > b[sortKey]) - (a[sortKey] < b[sortKey])));
    table.tBodies[0].replaceChildren();
    for (const layer of rows.slice(0, shown)) {
      const row = append(table.tBodies[0], "tr");
      for (const key in LAYER_COLUMNS) {
        append(row, "td", isFigure(key) ? figure(layer[key]) : layer[key]).classList.toggle("figure", isFigure(key));
      }
    }
    for (const cell of table.tHead.rows[0].cells) {
      cell.ariaSort = cell.dataset.key !== sortKey ? null : sign > 0 ? "ascending" : "descending";
    }
    byId("more").hidden = rows.length <= shown;
  }

  for (const [key, title] of Object.entries(LAYER_COLUMNS)) {
    const cell = append(table.tHead.rows[0], "th");
    cell.dataset.key = key;
    cell.classList.toggle("figure", isFigure(key));
    append(cell, "button", title).addEventListener("click", () => {
      [sortKey, sign] = [key, key === sortKey ? -sign : isFigure(key) ? -1 : 1];
      draw();
    });
  }
  byId("filter").addEventListener("input", draw);
  byId("more").addEventListener("click", () => {
    shown *= 4;
    draw();
  });
  draw();
}

// In place of the one that was shown.
function showProfile(profile) {
  for (const plot of byId("profile").querySelectorAll(".js-plotly-plot")) Plotly.purge(plot);
  byId("profile").replaceChildren(byId("profile-parts").content.cloneNode(true));
  showSummary(profile);
  showLayers(profile.summary);
  new Timeline(profile);
  showRoofline(profile.summary);
  showUsage(profile.summary);
}
