// A language model's report: its figures, each phase's layers by kind, and one call of a phase in detail.

function showKinds({ title, kinds }) {
  const section = append(byId("kinds"), "section");
  append(section, "h2", title);
  const table = append(section, "table");
  table.className = "kinds";
  appendRow(table, ["Layers", "Count", "Time (ms)", "Share", "DRAM", "Limited by"], "th");
  for (const { cells, roles } of kinds) {
    appendRow(table, cells).className = "kind";
    for (const role of roles) appendRow(table, role).className = "role";
  }
}

document.title = `${data.name}: ${document.title}`;
byId("heading").textContent = data.name;
byId("system").textContent = data.system;
for (const cells of data.figures) appendRow(byId("figures"), cells);
for (const assumption of data.assumptions) append(byId("notes"), "p", `Assumed: ${assumption}`);
data.phases.forEach(showKinds);
const showPhase = () => showProfile(data.phases[byId("phase").selectedIndex].profile);
fillSelect(byId("phase"), data.phases.map((phase) => phase.call), showPhase);
showPhase();
