// A serving run's report: what limits the service, its latencies by percentile, and its state over time.

const GUIDE = { color: "#9aa5b1", width: 1, dash: "dash" };

function drawDistribution(key, nth) {
  const goal = data.goals_ms[key];
  const hasLongTail = data.latencies_ms[key].at(-1) > 20 * data.latencies_ms[key][50];
  const curve = {
    x: data.latencies_ms[key],
    y: data.percents,
    mode: "lines",
    line: { color: COLOURS[nth] },
    hovertemplate: "p%{y}: %{x:,.1f} ms<extra></extra>",
  };
  const layout = {
    ...PLOT_LAYOUT,
    height: 250,
    margin: { ...PLOT_LAYOUT.margin, l: 50 },
    xaxis: { title: { text: `${data.titles[key]} (ms)` }, rangemode: "tozero", type: hasLongTail ? "log" : "linear" },
    yaxis: { ticksuffix: "%", ticklabelstandoff: 8, range: [0, 103] },
    shapes: goal ? [{ type: "line", x0: goal, x1: goal, y0: 0, y1: 100, line: GUIDE }] : [],
    annotations: goal ? [{ x: hasLongTail ? Math.log10(goal) : goal, y: 8, text: "goal", showarrow: false, xanchor: "right" }] : [],
  };
  Plotly.newPlot(byId("distributions").children[nth], [curve], layout, { ...PLOT_CONFIG, displayModeBar: false });
}

function drawHistory() {
  const { history, points } = data;
  const x = history.waiting.map((_, bin) => (bin + 0.5) * history.bin_s);
  const level = (y, nth) => ({ x, y, mode: "lines", fill: "tozeroy", line: { color: COLOURS[nth], width: 1 } });
  const firstTokens = {
    x: points.sent_s,
    y: points.ttft_ms,
    mode: "markers",
    marker: { color: COLOURS[0], size: points.number.length > 500 ? 3 : 6 },
    hovertext: points.number.map((number) => `Request ${number}`),
  };
  const rows = [
    ["Time to first token of each request (ms)", firstTokens, data.goals_ms.ttft],
    ["Queue: requests waiting", level(history.waiting, 3)],
    ["Batch: sequences running", level(history.running, 2), data.places],
    ["Cache in use (%)", level(history.cache_used.map((share) => 100 * share), 1), 100],
    ["Prompt tokens a second", level(history.prompt_tokens_per_s, 5)],
    ["New tokens a second", level(history.new_tokens_per_s, 4)],
  ];
  const layout = {
    ...PLOT_LAYOUT,
    height: 130 * rows.length,
    showlegend: false,
    grid: { rows: rows.length, columns: 1, ygap: 0.3 },
    xaxis: { title: { text: "Simulated seconds from the first arrival" }, range: [0, x.length * history.bin_s] },
    shapes: [],
    annotations: [],
  };
  const traces = rows.map(([title, trace, guide], row) => {
    const yref = row ? `y${row + 1}` : "y";
    layout[yref.replace("y", "yaxis")] = { rangemode: "tozero", nticks: 4, ticklabelstandoff: 8 };
    const above = { xref: "paper", x: 0, xanchor: "left", yref: `${yref} domain`, y: 1, yanchor: "bottom" };
    layout.annotations.push({ ...above, text: title, showarrow: false });
    if (guide) layout.shapes.push({ type: "line", xref: "paper", x0: 0, x1: 1, yref, y0: guide, y1: guide, line: GUIDE });
    return { ...trace, yaxis: yref, hoverinfo: "x+y+text" };
  });
  Plotly.newPlot("history", traces, layout, PLOT_CONFIG);
}

function fillTable(id, header, rows) {
  appendRow(byId(id), header, "th");
  for (const cells of rows) appendRow(byId(id), cells);
}

document.title = `${data.name}: ${document.title}`;
byId("heading").textContent = `Serving ${data.name}`;
byId("system").textContent = data.system;
byId("verdict").textContent = data.verdict.join(" ");
byId("verdict").classList.toggle("overloaded", data.overloaded);
for (const cells of data.figures) appendRow(byId("figures"), cells);
for (const note of data.notes) append(byId("notes"), "p", note);
byId("details").hidden = data.latencies.length === 0;
if (data.latencies.length > 0) {
  fillTable("latencies", ["Latency (ms)", "Mean", "Median", "p99"], data.latencies);
  const columns = ["Request", "Sent (s)", "Prompt", "New", "Wait (ms)", "TTFT (ms)", "TPOT (ms)", "Steps"];
  fillTable("slowest", columns, data.slowest);
  const drawn = ["ttft", "tpot", "itl", "e2el"];
  for (const _ of drawn) append(byId("distributions"), "div");
  drawn.forEach(drawDistribution);
  drawHistory();
}
