// A profile's report, but for its timeline, roofline and graph.

function showSummary({ headlines, findings, advice, trust, summary }) {
  for (const cells of headlines) appendRow(byId("headlines"), cells);
  for (const finding of findings) append(byId("findings"), "li", finding);
  for (const finding of advice) append(byId("advice"), "li", finding);
  byId("for-the-model").hidden = !advice.length;
  for (const sentence of trust) append(byId("trust"), "li", sentence);
  for (const assumption of summary.assumptions) append(byId("assumptions"), "p", `Assumed: ${assumption}`);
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
    height: ROOFLINE_HEIGHT,
  };
  Plotly.newPlot("usage", traces, { ...PLOT_LAYOUT, ...layout }, PLOT_CONFIG);
}

function showLayers({ layers, energy_j }) {
  const figures = {
    start_us: "Start (us)",
    time_us: "Time (us)",
    compute_us: "Compute",
    dma_us: "Exposed DMA",
    sync_us: "Sync",
    host_us: "Host",
    macs: "MACs",
    dram_bytes: "DRAM bytes",
    ...(energy_j === null ? {} : { energy_uj: "Energy (uJ)" }),
  };
  const columns = [
    { title: "Layer", value: (layer) => layer.name, fill: (cell, layer) => appendLayer(cell, layer.name, layer.module.join(".")) },
    wordColumn("Kind", (layer) => layer.kind),
    ...Object.entries(figures).map(([key, title]) => figureColumn(title, (layer) => layer[key])),
    wordColumn("Limited by", (layer) => layer.limit),
  ];
  const words = (layer) => `${layer.name} ${layer.module.join(".")} ${layer.kind} ${layer.limit}`;
  showSortable(byId("layers"), layers, columns, { sortBy: figures.time_us, filter: byId("filter"), words });
}

function showModules({ structure: { modules, tensors }, summary }, graph) {
  const share = (row) => row.time_us / summary.latency_us || 0;
  const unlessZero = (text) => (value) => (value ? text(value) : "");
  const columns = [
    figureColumn("Layers", (row) => row.layers),
    figureColumn("Time", (row) => row.time_us, timeText),
    figureColumn("Share", share, (part) => `${(100 * part).toFixed(1)}%`),
    { title: "", fill: (cell, row) => appendBar(cell, share(row)) },
    figureColumn("MACs", (row) => row.macs, unlessZero(countText)),
    figureColumn("DRAM", (row) => row.dram_bytes, unlessZero(bytesText)),
    ...(summary.energy_j === null ? [] : [figureColumn("Energy", (row) => row.energy_j, energyText)]),
    ...(tensors.length
      ? [
          figureColumn("Weights", (row) => row.weights_bytes, unlessZero(bytesText)),
          wordColumn("In", (row) => shapeText(tensors[row.input])),
          wordColumn("Out", (row) => shapeText(tensors[row.output])),
        ]
      : []),
  ];
  showTree(byId("modules"), "Module", modules, columns, (row) => {
    graph.choose(row.node);
    byId("graph").scrollIntoView({ block: "nearest" });
  });
}

// In place of the one that was shown.
function showProfile(profile) {
  for (const plot of byId("profile").querySelectorAll(".js-plotly-plot")) Plotly.purge(plot);
  byId("profile").replaceChildren(byId("profile-parts").content.cloneNode(true));
  showSummary(profile);
  showLayers(profile.summary);
  showModules(profile, new GraphView(profile));
  new Timeline(profile);
  showRoofline(profile.summary);
  showUsage(profile.summary);
}
