// The timeline and the SRAM map, on one time axis. Each is painted anew into a fixed grid of cells for the range in
// view, so that the browser draws the same amount for a million commands as for ten.

const COLUMNS = 1200;
const SRAM_ROWS = 160;
const SRAM_HEIGHT = 200;
const LANE_HEIGHT = 17;
const MOST_ENGINES = 64;
const MOST_MODULE_SPANS = 40;
const MOST_MODULE_LEVELS = 12;
const MODULE_SHADES = [0, 4];
const MODULE_TRACK = "Its modules";
const LETTER_WIDTH = 6.2;
const LEAST_LETTERS = 5;
const DARK_SHADES = new Set([0, 2, 3, 5, 7]);
const SHADES = [...COLOURS, "#cbd2d9"];

function unpack({ fields, rows }) {
  return rows.map((row) => {
    const record = {};
    fields.forEach((field, at) => (record[field] = row[at]));
    record.end_us = record.start_us + record.duration_us;
    return record;
  });
}

// `boxOf` gives an item's extent up the y axis. A cell takes the colour of the item that covers its centre.
function paint(items, boxOf, [left, right], [bottom, top], rows) {
  const dx = (right - left) / COLUMNS;
  const dy = (top - bottom) / rows;
  const grid = () => Array.from({ length: rows }, () => new Array(COLUMNS).fill(null));
  const [z, owners] = [grid(), grid()];
  for (const item of items) {
    if (item.end_us < left || item.start_us > right) continue;
    const [x0, x1] = [(item.start_us - left) / dx, (item.end_us - left) / dx];
    const [y0, y1] = boxOf(item).map((y) => (y - bottom) / dy);
    for (let row = Math.max(0, Math.floor(y0)); row < Math.min(rows, y1); ++row) {
      for (let column = Math.max(0, Math.floor(x0)); column < Math.min(COLUMNS, x1); ++column) {
        const covers = x0 <= column + 0.5 && column + 0.5 < x1 && y0 <= row + 0.5 && row + 0.5 < y1;
        if (!covers && owners[row][column]) continue;
        z[row][column] = covers ? item.layer % COLOURS.length : COLOURS.length;
        owners[row][column] = item;
      }
    }
  }
  const colorscale = SHADES.map((shade, at) => [at / COLOURS.length, shade]);
  const style = { type: "heatmap", colorscale, zmin: 0, zmax: COLOURS.length, showscale: false, hoverinfo: "none" };
  return { owners, trace: { ...style, z, x0: left + dx / 2, dx, y0: bottom + dy / 2, dy } };
}

// The critical path by module, at the deepest level whose spans in view are few enough to read.
function moduleSpans(path, labels, [left, right], lane) {
  const inView = path.filter(({ start_us, end_us }) => end_us >= left && start_us <= right);
  const deepest = inView.reduce((most, { layer }) => Math.max(most, labels[layer].module.length), 0);
  let best = [];
  for (let depth = 1; depth <= Math.min(deepest, MOST_MODULE_LEVELS); ++depth) {
    const spans = [];
    for (const { layer, start_us, end_us } of inView) {
      const module = labels[layer].module.slice(0, depth).join(".");
      if (spans.at(-1)?.module === module) spans.at(-1).end_us = end_us;
      else if (module) spans.push({ module, start_us, end_us, lane, layer: MODULE_SHADES[spans.length % 2] });
    }
    if (spans.length > MOST_MODULE_SPANS && best.length) break;
    best = spans;
  }
  return best;
}

// A layer's neighbouring slices in a lane share one label, if the part of them in view has room for it.
function labelSlices(items, labels, [left, right], pixels) {
  const pixelUs = (right - left) / pixels;
  const runs = [];
  for (const { lane, layer, module, start_us, end_us } of items) {
    if (end_us < left || start_us > right) continue;
    const last = runs.at(-1);
    if (last?.lane === lane && last.layer === layer && !module && start_us - last.to < 2 * pixelUs) last.to = Math.min(end_us, right);
    else runs.push({ lane, layer, text: module ?? labels[layer].label, from: Math.max(start_us, left), to: Math.min(end_us, right) });
  }
  const letters = (run) => Math.floor(((run.to - run.from) / pixelUs - 4) / LETTER_WIDTH);
  const roomy = runs.filter((run) => letters(run) >= Math.min(run.text.split(".").at(-1).length + 1, LEAST_LETTERS));
  return {
    mode: "text",
    hoverinfo: "skip",
    x: roomy.map((run) => (run.from + run.to) / 2),
    y: roomy.map((run) => run.lane + 0.5),
    text: roomy.map((run) => plotText(ending(run.text, letters(run)))),
    textfont: { family: "monospace", size: 10, color: roomy.map((run) => (DARK_SHADES.has(run.layer % COLOURS.length) ? "#fff" : "#111")) },
  };
}

// One track per chiplet and kind of command, in as many lanes as it has commands at once, and one for each engine.
function layOutLanes(commands, engineRuns, { names, labels }, device, chiplets) {
  const tracks = new Map();
  if (labels.some(({ module }) => module.length)) tracks.set(MODULE_TRACK, { order: -1.5, title: MODULE_TRACK, lanes: [[]] });
  const add = (order, title, command) => {
    if (!tracks.has(title)) tracks.set(title, { order, title, lanes: [] });
    const { lanes } = tracks.get(title);
    const free = lanes.find((lane) => lane.at(-1).end_us <= command.start_us + 1e-3);
    if (free) free.push(command);
    else lanes.push([command]);
  };
  for (const command of commands) {
    const kind = names[command.kind];
    const chiplet = command.chiplet - device * chiplets;
    if (command.critical) add(-2, "Critical path", command);
    if (kind === "Host") add(-1, kind, command);
    else if (chiplet >= 0 && chiplet < chiplets) add(chiplet, chiplets > 1 ? `${kind} ${chiplet}` : kind, command);
  }
  for (const run of engineRuns) {
    for (let engine = run.first_engine; engine < Math.min(run.first_engine + run.engines, MOST_ENGINES); ++engine) {
      add((run.chiplet % chiplets) + (engine + 1) / (MOST_ENGINES + 1), `Engine ${engine}`, { ...run, engine });
    }
  }
  const [titles, items] = [[], []];
  for (const track of [...tracks.values()].sort((a, b) => a.order - b.order || a.title.localeCompare(b.title))) {
    track.lanes.forEach((lane, at) => {
      for (const command of lane) items.push({ ...command, lane: titles.length });
      titles.push(at ? "" : track.title);
    });
  }
  return { titles, items };
}

function describe(item, names) {
  if (item.module) return `From ${figure(item.start_us)} us for ${figure(item.end_us - item.start_us)} us: ${item.module}`;
  const time = `from ${figure(item.start_us)} us for ${figure(item.duration_us)} us`;
  const layer = names[item.layer];
  if ("address" in item) return `${figure(item.bytes)} bytes at ${figure(item.address)}, ${time}: ${layer}`;
  if ("engine" in item) {
    const busy = (us) => `${Math.round((100 * us) / item.duration_us) || 0}%`;
    return `Engine ${item.engine}, tensor unit ${busy(item.tensor_us)} and vector unit ${busy(item.vector_us)} busy, ${time}: ${layer}`;
  }
  const work = item.macs ? `${figure(item.macs)} MACs` : `${figure(item.bytes)} bytes`;
  return `${names[item.kind]} of call ${item.call}, ${work}, ${time}: ${layer}`;
}

class Timeline {
  constructor(profile) {
    this.profile = profile;
    const { devices, per_chiplet } = profile.summary;
    this.plot = byId("timeline");
    this.chiplets = per_chiplet.length / devices;
    this.commands = unpack(profile.commands).sort((a, b) => a.start_us - b.start_us);
    this.path = this.commands.filter((command) => command.critical);
    this.engines = unpack(profile.engines).sort((a, b) => a.start_us - b.start_us);
    this.blocks = unpack(profile.blocks);
    this.allTime = [0, this.commands.reduce((end, command) => Math.max(end, command.end_us), 1)];
    this.time = this.allTime;
    const memories = profile.scratchpad_kib ? ["Shared memory", "Scratchpad of engine 0"] : ["SRAM"];
    fillSelect(byId("device"), [...Array(devices).keys()], () => this.select());
    fillSelect(byId("chiplet"), [...Array(this.chiplets).keys()], () => this.select());
    byId("chiplet").parentElement.hidden = this.chiplets === 1;
    fillSelect(byId("memory"), memories, () => this.select());
    this.select();
    new ResizeObserver(() => this.plot.isConnected && this.plot.clientWidth !== this.width && this.draw()).observe(this.plot);
    this.plot.on("plotly_relayout", (change) => this.zoom(change));
    this.plot.on("plotly_hover", ({ points: [{ curveNumber, pointNumber: [row, column] }] }) => {
      const item = this.painted[curveNumber].owners[row][column];
      byId("readout").textContent = item ? describe(item, profile.names) : "";
    });
  }

  select() {
    const [device, shared] = [byId("device").selectedIndex, byId("memory").selectedIndex === 0];
    const chiplet = device * this.chiplets + byId("chiplet").selectedIndex;
    const engines = this.engines.filter((run) => run.chiplet === chiplet);
    this.lanes = layOutLanes(this.commands, engines, this.profile, device, this.chiplets);
    this.memory = this.blocks.filter((block) => block.chiplet === chiplet && Boolean(block.shared) === shared);
    this.sizeKib = shared ? this.profile.shared_kib : this.profile.scratchpad_kib;
    const topKib = this.memory.reduce((top, block) => Math.max(top, (block.address + block.bytes) / 1024), 1);
    this.addresses = this.allAddresses = [0, topKib];
    this.draw();
  }

  zoom(change) {
    const rangeOf = (axis, whole) => {
      if (change[`${axis}.autorange`]) return whole;
      const [low, high] = this.plot.layout[axis].range;
      const inside = [Math.max(low, whole[0]), Math.min(high, whole[1])];
      return inside[0] < inside[1] ? inside : whole;
    };
    this.time = rangeOf("xaxis", this.allTime);
    this.addresses = rangeOf("yaxis2", this.allAddresses);
    this.draw();
  }

  draw() {
    const { titles, items: slices } = this.lanes;
    const items = [...slices, ...moduleSpans(this.path, this.profile.labels, this.time, titles.indexOf(MODULE_TRACK))];
    this.width = this.plot.clientWidth;
    const lanes = Math.max(titles.length, 1);
    const inKib = (block) => [block.address / 1024, (block.address + block.bytes) / 1024];
    this.painted = [
      paint(items, (item) => [item.lane, item.lane + 1], this.time, [0, lanes], lanes),
      paint(this.memory, inKib, this.time, this.addresses, SRAM_ROWS),
    ];
    const [gap, margin] = [16, { ...PLOT_LAYOUT.margin, l: 175 }];
    const height = lanes * LANE_HEIGHT + gap + SRAM_HEIGHT;
    const axis = { showgrid: false, zeroline: false, showline: true, mirror: true, linecolor: "#cbd2d9" };
    const layout = {
      ...PLOT_LAYOUT,
      margin,
      showlegend: false,
      height: height + margin.t + margin.b,
      xaxis: { ...axis, title: { text: "Simulated time (us)" }, range: [...this.time], anchor: "y2" },
      yaxis: {
        ...axis,
        domain: [(SRAM_HEIGHT + gap) / height, 1],
        range: [lanes, 0],
        fixedrange: true,
        ticks: "",
        tickvals: titles.map((_, lane) => lane + 0.5),
        ticktext: titles,
      },
      yaxis2: {
        ...axis,
        title: { text: `SRAM address<br>(KiB, of ${figure(this.sizeKib)})` },
        domain: [0, SRAM_HEIGHT / height],
        range: [...this.addresses],
        tickformat: ",~f",
      },
    };
    const labels = labelSlices(items, this.profile.labels, this.time, this.width - margin.l - margin.r);
    const traces = [{ ...this.painted[0].trace, ygap: 2 }, { ...this.painted[1].trace, yaxis: "y2" }, labels];
    const buttons = [["zoom2d", "pan2d", "zoomIn2d", "zoomOut2d", "autoScale2d", "toImage"]];
    Plotly.react(this.plot, traces, layout, { ...PLOT_CONFIG, doubleClick: "autosize", modeBarButtons: buttons });
  }
}
