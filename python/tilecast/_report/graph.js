// The fused graph, from top to bottom. Only what is in view is drawn, so its size does not matter.

const PLACES = {
  scratchpad: { title: "scratchpad", colour: "#7b4f9d" },
  bands: { title: "shared memory, in bands", colour: "#16808a" },
  shared: { title: "shared memory", colour: "#2f7d32" },
  dram: { title: "DRAM", colour: "#c2570c" },
  host: { title: "host", colour: "#52606d" },
};
const BOX = { width: 290, height: 84, across: 304, down: 108 };
const [MOST_ABREAST, MOST_SIDE_LANES, SIDE_LANE_WIDTH, GRAPH_MARGIN] = [3, 24, 7, 20];
const MOST_LISTED = 40;

const shapeText = (tensor) => (tensor ? tensor.shape.join("\u00d7") : "");

// A node goes below all that feed it. One that nothing feeds waits for its first reader, and a full rank spills over.
function rankNodes(count, edges) {
  const [feeders, readers] = [0, 1].map(() => Array.from({ length: count }, () => []));
  for (const [from, to] of edges) {
    feeders[to].push(from);
    readers[from].push(to);
  }
  const [rankOf, ranks] = [new Array(count), []];
  const place = (node, rank) => {
    while (ranks[rank]?.length >= MOST_ABREAST) ++rank;
    (ranks[rank] ??= []).push(node);
    rankOf[node] = rank;
  };
  for (let node = 0; node < count; ++node) {
    if (!feeders[node].length && readers[node].length) continue;
    const floor = Math.max(ranks.length - 2, 0);
    for (const feeder of feeders[node]) if (rankOf[feeder] === undefined) place(feeder, floor);
    place(node, feeders[node].reduce((rank, feeder) => Math.max(rank, rankOf[feeder] + 1), floor));
  }
  return { rankOf, ranks, feeders };
}

// Edges that skip ranks run beside the nodes. Those from one node share a lane.
function sideLanes(edges, rankOf) {
  const lastRank = new Map();
  for (const [from, to] of edges) {
    if (rankOf[to] > rankOf[from] + 1) lastRank.set(from, Math.max(lastRank.get(from) ?? 0, rankOf[to]));
  }
  const [laneOf, busyUntil] = [new Map(), []];
  for (const [from, last] of [...lastRank].sort(([a], [b]) => rankOf[a] - rankOf[b])) {
    const free = busyUntil.findIndex((rank) => rank <= rankOf[from]);
    const lane = free >= 0 ? free : Math.min(busyUntil.length, MOST_SIDE_LANES - 1);
    busyUntil[lane] = Math.max(busyUntil[lane] ?? 0, last);
    laneOf.set(from, lane);
  }
  return { laneOf, lanes: busyUntil.length };
}

function layOutGraph(count, edges) {
  const { rankOf, ranks, feeders } = rankNodes(count, edges);
  const { laneOf, lanes } = sideLanes(edges, rankOf);
  const abreast = ranks.reduce((most, rank) => Math.max(most, rank.length), 1);
  const left = GRAPH_MARGIN + lanes * SIDE_LANE_WIDTH;
  const x = new Array(count);
  for (const rank of ranks) {
    const pull = (node) => feeders[node].reduce((sum, feeder) => sum + x[feeder], 0) / feeders[node].length || 0;
    rank.sort((a, b) => pull(a) - pull(b));
    rank.forEach((node, at) => (x[node] = left + (at + (abreast - rank.length) / 2) * BOX.across));
  }
  const y = rankOf.map((rank) => GRAPH_MARGIN + rank * BOX.down);
  const laneX = (from) => left - (laneOf.get(from) + 1) * SIDE_LANE_WIDTH;
  return { rankOf, ranks, x, y, laneX, width: left + abreast * BOX.across, height: GRAPH_MARGIN + ranks.length * BOX.down };
}

class GraphView {
  constructor({ structure, scratchpad_kib, summary }) {
    Object.assign(this, structure, { hasScratchpad: Boolean(scratchpad_kib), summary, scale: 1, chosen: null });
    this.layout = layOutGraph(this.nodes.length, this.edges);
    this.view = byId("graph");
    this.slowestUs = this.nodes.reduce((most, node) => Math.max(most, node.time_us), 1e-9);
    const places = new Set(this.tensors.flatMap((tensor) => tensor.places));
    for (const place in PLACES) if (places.has(place)) this.appendPlace(byId("places"), place, this.placeTitle(place));
    byId("no-graph").hidden = this.tensors.length > 0;
    this.view.addEventListener("scroll", () => this.draw());
    byId("graph-scale").addEventListener("change", ({ target }) => this.rescale(Number(target.value)));
    byId("find").addEventListener("input", () => this.find(0));
    byId("find").addEventListener("keydown", ({ key }) => key === "Enter" && this.find(this.chosen + 1));
    byId("overview").addEventListener("click", ({ offsetY, target }) => this.centre(offsetY / target.clientHeight));
    new ResizeObserver(() => this.draw()).observe(this.view);
    this.paintOverview();
    this.rescale(Number(byId("graph-scale").value));
    if (this.nodes.length) this.choose(this.nodes.findIndex((node) => node.time_us === this.slowestUs));
  }

  placeTitle(place) {
    return this.hasScratchpad ? PLACES[place].title : PLACES[place].title.replace(/shared memory|scratchpad/, "SRAM");
  }

  // Weights travel inwards. Of an activation, the place that is furthest out costs most.
  placesOf(tensor) {
    const titles = Object.keys(PLACES).filter((place) => tensor.places.includes(place)).reverse();
    const text = [...new Set(titles.map((place) => this.placeTitle(place)))].join(tensor.role === "weights" ? " \u2192 " : " + ");
    return { place: (tensor.role === "weights" ? titles.at(-1) : titles[0]) ?? "host", text };
  }

  appendPlace(parent, place, text) {
    append(parent, "span", text, "place").style.setProperty("--place", PLACES[place].colour);
  }

  // One line for each rank: its time, in the colour of where its results lie.
  paintOverview() {
    const canvas = byId("overview");
    const [context, { ranks }] = [canvas.getContext("2d"), this.layout];
    const step = canvas.height / ranks.length;
    this.nodes.forEach((node, at) => {
      const result = this.tensors[node.outputs.at(-1)];
      context.fillStyle = PLACES[result ? this.placesOf(result).place : "host"].colour;
      const width = 4 + ((canvas.width - 4) * node.time_us) / this.slowestUs;
      context.fillRect(0, this.layout.rankOf[at] * step, width, Math.max(1, step - 1));
    });
  }

  rescale(scale) {
    const middle = this.view.scrollTop && (this.view.scrollTop + this.view.clientHeight / 2) / (this.layout.height * this.scale);
    this.scale = scale;
    Object.assign(byId("graph-extent").style, { width: `${this.layout.width * scale}px`, height: `${this.layout.height * scale}px` });
    byId("graph-boxes").style.transform = `scale(${scale})`;
    this.centre(middle);
  }

  centre(part) {
    this.view.scrollTop = part * this.layout.height * this.scale - this.view.clientHeight / 2;
    this.draw();
  }

  find(first) {
    const wanted = byId("find").value.toLowerCase();
    const found = this.nodes.flatMap((node, at) => (`${node.name} ${node.module} ${node.kind}`.toLowerCase().includes(wanted) ? [at] : []));
    byId("found").textContent = wanted ? `${figure(found.length)} found; Enter goes to the next` : "";
    if (wanted && found.length) this.choose(found.find((at) => at >= first) ?? found[0]);
  }

  choose(at, scrolls = true) {
    this.chosen = Math.max(at, 0);
    this.describe(this.nodes[this.chosen]);
    if (scrolls) this.centre((this.layout.y[this.chosen] + BOX.height / 2) / this.layout.height);
    else this.draw();
  }

  draw() {
    if (!this.view.isConnected) return;
    const { ranks, rankOf, height } = this.layout;
    const [top, bottom] = [0, this.view.clientHeight].map((offset) => (this.view.scrollTop + offset) / this.scale);
    const [first, last] = [Math.max(Math.floor(top / BOX.down) - 1, 0), Math.ceil(bottom / BOX.down)];
    const boxes = byId("graph-boxes");
    const lines = boxes.querySelector("svg");
    lines.replaceChildren();
    boxes.replaceChildren(lines);
    const crossing = this.edges.filter(([from, to]) => rankOf[from] <= last && rankOf[to] >= first);
    const paths = new Map(crossing.map(([from, to, tensor]) => [this.pathOf(from, to, last), this.tensors[tensor]]));
    for (const [path, tensor] of paths) {
      const line = lines.appendChild(document.createElementNS(lines.namespaceURI, "path"));
      line.setAttribute("d", path);
      line.setAttribute("stroke", PLACES[this.placesOf(tensor).place].colour);
    }
    for (const at of ranks.slice(first, last + 1).flat()) this.drawBox(boxes, at);
    const percent = (length) => `${Math.min((100 * length) / height, 100)}%`;
    Object.assign(byId("in-view").style, { top: percent(top), height: percent(Math.min(bottom, height) - top) });
  }

  // An edge to beyond the rank `last` ends there.
  pathOf(from, to, last) {
    const { x, y, rankOf, laneX } = this.layout;
    const [x0, y0, x1, y1] = [x[from] + BOX.width / 2, y[from] + BOX.height, x[to] + BOX.width / 2, y[to]];
    const arrow = (tip) => `m-4,-6L${tip},${y1}l4,-6`;
    const gap = BOX.down - BOX.height;
    if (rankOf[to] === rankOf[from] + 1) return `M${x0},${y0}C${x0},${y1 - 6} ${x1},${y0} ${x1},${y1 - 6}V${y1}${arrow(x1)}`;
    const [exit, entry] = [x[from] + 24, x[to] + 24];
    const down = `M${exit},${y0}v${gap / 4}H${laneX(from)}`;
    return rankOf[to] > last ? `${down}V${(last + 2) * BOX.down}` : `${down}V${y1 - gap / 2}H${entry}V${y1}${arrow(entry)}`;
  }

  drawBox(parent, at) {
    const node = this.nodes[at];
    const box = append(parent, "div", "", "node");
    Object.assign(box.style, { left: `${this.layout.x[at]}px`, top: `${this.layout.y[at]}px`, width: `${BOX.width}px`, height: `${BOX.height}px` });
    box.classList.toggle("chosen", at === this.chosen);
    box.classList.toggle("joined", node.join !== null);
    box.addEventListener("click", () => this.choose(at, false));
    const head = append(box, "div", "", "head");
    head.style.setProperty("--heat", `${(100 * node.time_us) / this.slowestUs}%`);
    append(head, "b", node.kind);
    append(head, "span", node.join === null ? ending(node.module, 28) : `joined #${node.join + 1}`, "aside");
    append(head, "span", `${node.join === null ? "" : "~"}${timeText(node.time_us)}`);
    const sources = append(box, "div");
    const shown = node.sources.slice(0, 2);
    const rest = node.sources.length - shown.length;
    for (const source of shown) append(sources, "span", ending(source, shown.length > 1 ? (rest ? 17 : 20) : 42), "source");
    if (rest) append(sources, "span", `+${rest}`, "source");
    const weights = node.inputs.map((input) => this.tensors[input]).filter(({ role }) => role === "weights");
    const line = append(box, "div");
    if (weights.length) {
      const { place, text } = this.placesOf(weights.reduce((a, b) => (b.bytes > a.bytes ? b : a)));
      this.appendPlace(line, place, `weights, ${bytesText(node.weights_bytes)}: ${text}`);
    }
    const result = this.tensors[node.outputs.at(-1)];
    if (result) this.appendPlace(append(box, "div"), this.placesOf(result).place, `${shapeText(result)}: ${this.placesOf(result).text}`);
  }

  describe(node) {
    const panel = byId("node");
    panel.replaceChildren();
    appendName(append(panel, "h3"), node.module || node.name);
    const energy = this.summary.energy_j === null ? [] : [energyText(node.energy_j)];
    const figures = [timeText(node.time_us), `${countText(node.macs)} MACs`, `${bytesText(node.dram_bytes)} of DRAM traffic`, ...energy];
    append(panel, "p", `${node.kind}: ${figures.join(", ")}.${node.limit ? ` Limited by: ${node.limit}.` : ""}`);
    const list = (title, items, fill) => {
      if (!items.length) return;
      append(panel, "h4", title);
      const holder = append(panel, "ul");
      for (const item of items.slice(0, MOST_LISTED)) fill(append(holder, "li"), item);
      if (items.length > MOST_LISTED) append(holder, "li", `and ${figure(items.length - MOST_LISTED)} more`);
    };
    const fillTensor = (item, at) => {
      const tensor = this.tensors[at];
      const role = tensor.role === "activation" ? "" : tensor.role;
      appendName(item, `${[role, tensor.name, tensor.format, shapeText(tensor)].filter(Boolean).join(" ")} (${bytesText(tensor.bytes)})`);
      this.appendPlace(item, this.placesOf(tensor).place, this.placesOf(tensor).text);
    };
    list("Reads", node.inputs, fillTensor);
    list("Writes", node.outputs, fillTensor);
    const inside = this.hasScratchpad ? "in the scratchpads" : "on the chip";
    list(node.sources.length > 1 ? `Fused, with the values between them ${inside}` : "The model's layer", node.sources, appendName);
    const partners = this.nodes.flatMap((other, at) => (other !== node && other.join !== null && other.join === node.join ? [at] : []));
    list("Joined in one command with", partners, (item, at) => {
      const link = append(item, "button", "", "twig");
      appendName(link, this.nodes[at].name);
      link.addEventListener("click", () => this.choose(at));
    });
  }
}
