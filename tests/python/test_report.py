"""Reports and plots, as files and in headless Chromium."""

import html
import json
import re
import shutil
from contextlib import contextmanager
from pathlib import Path

import onnx
import pytest

import tilecast
from command_line import run_tilecast
from language_models import FAMILIES, write_config
from small_models import Builder, cnn, encoder, matmul, matmul_chain

HOSTILE = '</script><img src=x onerror="document.title=1"><a href="x">$$x$$ %{x}</a><!--\x1b'
FIXTURES = Path(__file__).parents[1] / "fixtures"
SHOWN = HOSTILE.replace("\x1b", r"\x1b")


def data_of(page):
    return json.loads(re.search(r'<script type="application/json" id="data">(.*?)</script>', page)[1])


def test_the_file_holds_the_profile_with_names_as_data(tmp_path):
    onnx.save(matmul(name=HOSTILE), tmp_path / "model.onnx")
    summary = json.loads(run_tilecast("profile", "model.onnx", "--json", "--report", "report.html", cwd=tmp_path))
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    data = data_of(page)
    assert "<img src=x" not in page
    assert SHOWN in data["names"]
    assert data["summary"]["latency_us"] == summary["latency_us"]
    assert len(data["commands"]["rows"]) == sum(summary["commands"].values())


def test_layers_lie_under_the_roofline_and_blocks_inside_their_memory():
    frame = tilecast.profile(tilecast.compile(cnn(), "rebel100"), calls=2)._repr_html_()
    data = data_of(html.unescape(frame))
    summary = data["summary"]
    for layer in summary["layers"]:
        assert layer["macs"] <= layer["active_us"] * summary["peak_macs_per_us"]
        assert layer["dram_bytes"] <= layer["active_us"] * summary["peak_dram_bytes_per_us"]
    blocks = [dict(zip(data["blocks"]["fields"], row, strict=True)) for row in data["blocks"]["rows"]]
    assert {block["shared"] for block in blocks} == {0, 1}
    for block in blocks:
        assert block["address"] + block["bytes"] <= 1024 * data["shared_kib" if block["shared"] else "scratchpad_kib"]


def structure_of(model, *arguments, **options):
    return data_of(html.unescape(tilecast.profile(tilecast.compile(model, *arguments, **options))._repr_html_()))


def two_stages(rows):
    net = Builder()
    x = net.input("x", (rows, 256))
    for stage in ("/net/stages/stages.0", "/net/stages/stages.1"):
        y = net.op("Relu", net.op("MatMul", x, net.random(256, 512), name=f"{stage}/up/MatMul"), name=f"{stage}/Relu")
        y = net.op("MatMul", y, net.random(512, 256), name=f"{stage}/down/MatMul")
        x = net.op("Add", x, y, name=f"{stage}/Add")
    return net.model(net.op("Identity", x, name="y"))


def test_the_graph_says_what_was_fused_and_modules_add_up():
    data = structure_of(two_stages(64))
    nodes, tensors, edges, modules = (data["structure"][key] for key in ("nodes", "tensors", "edges", "modules"))
    assert [node["sources"] for node in nodes[1:3]] == [
        [f"/net/stages/stages.0/{name}" for name in names] for names in (["up/MatMul", "Relu"], ["down/MatMul", "Add"])
    ]
    assert {(writer, reader) for writer, reader, _ in edges} == {(0, 1), (0, 2), (1, 2), (2, 3), (2, 4), (3, 4), (4, 5)}
    rows = {row["name"]: row for row in modules}
    stage, up = rows["net.stages.1"], rows["net.stages.1.up"]
    assert (stage["layers"], stage["macs"], stage["weights_bytes"]) == (2, 2 * 64 * 256 * 512, 2 * 2 * 256 * 512)
    assert [tensors[up[end]]["shape"] for end in ("input", "output")] == [[64, 256], [64, 512]]
    summary = data["summary"]
    on_top_us = sum(row["time_us"] for row in modules if row["depth"] == 0)
    assert on_top_us + summary["driver_us"] == pytest.approx(summary["latency_us"])


@pytest.mark.parametrize(("rows", "shared_kib"), [(64, 8192), (4096, 1024)])
def test_the_graph_says_where_tensors_lie(rows, shared_kib):
    data = structure_of(two_stages(rows), tilecast.target("atom", {"shared_memory.size_kib": shared_kib}))
    nodes, tensors = data["structure"]["nodes"], data["structure"]["tensors"]
    assert {tuple(each["places"]) for each in tensors if each["role"] == "weights"} == {("dram", "scratchpad")}
    assert [each["places"] for each in tensors if each["name"]] == [["host"], ["host"]]
    inner = [tensors[node["outputs"][0]] for node in nodes[1:4]]
    for tensor in inner:
        fits = tensor["bytes"] < 1024 * shared_kib
        assert tensor["places"] in ([["shared"]] if fits else [["dram"], ["bands"]])
    spilt_bytes = sum(tensor["bytes"] for tensor in inner if "dram" in tensor["places"])
    assert data["summary"]["dram_bytes"] >= data["summary"]["compulsory_bytes"] + 2 * spilt_bytes


def test_engines_work_inside_their_commands_and_add_up_to_the_summary():
    data = structure_of(encoder(), "rebel100")
    runs, commands = (
        [dict(zip(data[key]["fields"], row, strict=True)) for row in data[key]["rows"]]
        for key in ("engines", "commands")
    )
    ends_us = {}
    for run in runs:
        start = run["chiplet"], run["start_us"]
        ends_us[start] = max(ends_us.get(start, 0), run["start_us"] + run["duration_us"])
    on_engines = [each for each in commands if data["names"][each["kind"]] == "Neural Engine Clusters"]
    expected = sorted(each["start_us"] + each["duration_us"] for each in on_engines)
    assert sorted(ends_us.values()) == pytest.approx(expected, abs=1e-3)
    assert all(max(run["tensor_us"], run["vector_us"]) <= run["duration_us"] + 1e-3 for run in runs)
    settings = tilecast.target("rebel100").settings
    engines = settings["clusters"].value * settings["engines_per_cluster"].value
    for unit in ("tensor_us", "vector_us"):
        busy_us = sum(run[unit] * run["engines"] for run in runs) / engines
        assert busy_us == pytest.approx(sum(each[unit] for each in data["summary"]["per_chiplet"]), abs=0.01)


def test_a_saved_executable_gives_the_same_report(tmp_path):
    onnx.save(matmul_chain(8, 64, 40), tmp_path / "my.chain.onnx")
    executable = tilecast.compile(tmp_path / "my.chain.onnx")
    executable.save(tmp_path / "other.tcast")
    pages = [tilecast.profile(each)._repr_html_() for each in (executable, tilecast.load(tmp_path / "other.tcast"))]
    first, second = (data_of(html.unescape(page)) for page in pages)
    assert (first, first["name"]) == (second, "my.chain")
    assert any(node["join"] is not None for node in first["structure"]["nodes"])


def test_a_language_models_report_keeps_its_phases_apart(tmp_path):
    config = write_config(tmp_path, FAMILIES["llama"]).rename(tmp_path / "tiny.json")
    flags = ("--batch", 4, "--prompt-tokens", 300, "--json", "--report", "report.html")
    figures = json.loads(run_tilecast("estimate", config, *flags, cwd=tmp_path))
    data = data_of((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert data["name"] == "tiny"
    for phase, row, key in zip(data["phases"], data["figures"], ("ttft_ms", "decode_step_ms"), strict=False):
        assert row[1] == f"{figures[key]:,.2f} ms"
        assert sum(float(kind["cells"][2]) for kind in phase["kinds"]) == pytest.approx(figures[key], abs=0.004)
        assert phase["profile"]["summary"]["calls"] == 1
        counts = {role[0]: int(role[1]) for kind in phase["kinds"] for role in kind["roles"]}
        assert [count for role, count in counts.items() if "down_proj" in role] == [2]


# Words that break across lines in a table, labels of a plot that overlap, and a page that is wider than its window.
UNTIDY = """() => {
  const faults = [];
  for (const cell of document.querySelectorAll("td, th")) {
    const texts = document.createTreeWalker(cell, NodeFilter.SHOW_TEXT);
    for (let text; (text = texts.nextNode()); ) {
      for (const word of text.data.matchAll(/\\d[\\d,.]*\\d|\\w+/g)) {
        const range = new Range();
        range.setStart(text, word.index);
        range.setEnd(text, word.index + word[0].length);
        if (new Set([...range.getClientRects()].map((box) => box.top)).size > 1) faults.push(`broken: ${word[0]}`);
      }
    }
  }
  for (const plot of document.querySelectorAll(".js-plotly-plot")) {
    const labels = [...plot.querySelectorAll(":is(.cartesianlayer, .infolayer) text")];
    const boxes = labels.map((label) => label.getBoundingClientRect());
    boxes.forEach((a, first) => boxes.slice(0, first).forEach((b, second) => {
      const across = Math.min(a.right, b.right) - Math.max(a.left, b.left);
      const down = Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top);
      if (across > 1 && down > 2) faults.push(`${labels[first].textContent} on ${labels[second].textContent}`);
    }));
  }
  if (document.documentElement.scrollWidth > innerWidth) faults.push("too wide");
  return faults;
}"""


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium") or shutil.which("chromium-browser"))


@contextmanager
def opened(browser, path, width=1400):
    """Fails if the page raises an error, asks for anything but its own file, or is left untidy."""
    page, faults = browser.new_page(viewport={"width": width, "height": 1400}, offline=True), []
    page.set_default_timeout(120_000)
    page.on("pageerror", lambda error: faults.append(error.message))
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("request", lambda request: request.url == path.as_uri() or faults.append(request.url))
    page.goto(path.as_uri())
    yield page
    faults += page.evaluate(UNTIDY)
    page.close()
    assert faults == []


def time_range(page):
    return page.evaluate("document.getElementById('timeline').layout.xaxis.range")


def drag_across(page, start, end):
    box = page.locator("#timeline .nsewdrag").first.bounding_box()
    page.mouse.move(box["x"] + start * box["width"], box["y"] + 5)
    page.mouse.down()
    page.mouse.move(box["x"] + end * box["width"], box["y"] + 5, steps=3)
    page.mouse.up()
    return box


@pytest.mark.models
def test_a_report_shows_hostile_names_as_text_and_sorts(browser, tmp_path):
    tilecast.profile(tilecast.compile(matmul(512, 1024, 1024, name=HOSTILE))).save_report(tmp_path / "report.html")
    with opened(browser, tmp_path / "report.html") as page:
        names = page.locator("#layers tbody td:first-child")
        page.get_by_role("button", name="MACs").click()
        assert names.first.text_content() == SHOWN
        page.get_by_role("button", name="MACs").click()
        assert names.last.text_content() == SHOWN
        page.fill("#filter", "matmul")
        assert names.count() == 1

        page.locator("#timeline").scroll_into_view_if_needed()
        box = page.locator("#timeline .nsewdrag").first.bounding_box()
        page.mouse.move(box["x"] + box["width"] / 2, box["y"] + 5)
        page.wait_for_selector("#readout:not(:empty)")
        assert page.text_content("#readout").endswith(SHOWN)
        page.evaluate("Plotly.Fx.hover('roofline', [{curveNumber: 1, pointNumber: 0}])")
        assert SHOWN in page.text_content("#roofline .hoverlayer")
        assert page.locator("#usage .point").count() == 4
        page.fill("#find", "matmul")
        assert page.text_content("#node li:last-child >> nth=-1") == SHOWN
        assert (page.title(), page.locator("img, a[href='x'], svg a").count()) == ("Tilecast report", 0)


@pytest.mark.models
def test_a_report_of_100k_commands_zooms_down_to_one(browser, tmp_path):
    executable = tilecast.compile(cnn(), "rebel100", devices=2)
    calls = 100_000 // len(tilecast.profile(executable).commands()) + 1
    tilecast.profile(executable, calls, in_flight=2).save_report(tmp_path / "report.html")
    with opened(browser, tmp_path / "report.html") as page:
        assert page.evaluate("document.querySelectorAll('*').length") < 3000
        whole = time_range(page)
        for _ in range(3):
            box = drag_across(page, 0.45, 0.55)
            page.wait_for_timeout(400)  # else the next drag makes a double click
        low, high = time_range(page)
        assert high - low == pytest.approx((whole[1] - whole[0]) / 1000, rel=0.1)
        painted = page.evaluate("document.getElementById('timeline').data[0]")
        assert painted["dx"] * len(painted["z"][0]) == pytest.approx(high - low)
        assert len(set(painted["z"][0])) > 3
        page.select_option("#device", "1")
        assert time_range(page) == [low, high]
        page.mouse.dblclick(box["x"] + 50, box["y"] + 5, delay=30)
        page.wait_for_timeout(400)
        assert time_range(page) == whole


@pytest.mark.models
def test_a_language_models_report_shows_one_phase_in_detail(browser, tmp_path):
    name = "<img src=x>"
    llm = tilecast.LLM(write_config(tmp_path, FAMILIES["llama"]).rename(tmp_path / f"{name}.json"), batch=2)
    llm.profile(100, 2).save_report(tmp_path / "run.html")
    llm.profile_step([5, 90]).save_report(tmp_path / "step.html")
    with opened(browser, tmp_path / "run.html") as page:
        assert (page.text_content("h1"), page.locator("img").count()) == (name, 0)
        for index, step in enumerate([llm.profile_step([0], 100), llm.profile_step([100, 100])]):
            page.select_option("#phase", index=index)
            assert f"{step.summary()['latency_us']:,.1f} us" in page.text_content("#headlines tr")
            assert page.locator("#timeline image").count() == 2
    with opened(browser, tmp_path / "step.html") as page:
        assert "2 sequences, with 5 to 90 cached tokens" in page.text_content("#figures")


@pytest.mark.models
@pytest.mark.parametrize("width", [1400, 700])
def test_a_report_labels_its_slices_and_opens_its_modules(browser, tmp_path, width):
    onnx.save(two_stages(512), tmp_path / "<i>.onnx")
    tilecast.advise(tmp_path / "<i>.onnx").save_report(tmp_path / "report.html")
    with opened(browser, tmp_path / "report.html", width) as page:
        assert page.text_content("h1") == "<i>"
        assert "a batch of 2048 in place of 512" in page.text_content("#advice")
        assert "Engine 7" in page.locator("#timeline .ytick").all_text_contents()
        assert "x" in page.locator("#timeline .textpoint").all_text_contents()
        assert page.locator("#roofline .annotation").count() > 0
        stage = page.locator("#modules tr", has_text="net.stages.1").first
        assert stage.locator("td").all_text_contents()[-2:] == ["512\N{MULTIPLICATION SIGN}256"] * 2
        rows = page.locator("#modules tbody tr").count()
        page.get_by_role("button", name="net.stages.1.up").click()
        assert "/net/stages/stages.1/Relu" in page.text_content("#node")
        assert "scratchpad" in page.text_content("#graph .chosen")
        stage.get_by_role("button").click()
        assert page.locator("#modules tbody tr").count() == rows - 2


@pytest.mark.models
def test_the_graph_of_a_long_model_draws_only_what_is_in_view(browser, tmp_path):
    tilecast.profile(tilecast.compile(matmul_chain(8, 64, 600))).save_report(tmp_path / "report.html")
    nodes = data_of((tmp_path / "report.html").read_text(encoding="utf-8"))["structure"]["nodes"]
    name = next(node["name"] for node in nodes[400:] if node["join"] is not None)
    with opened(browser, tmp_path / "report.html") as page:
        page.fill("#find", name)
        assert page.text_content("#graph .chosen .source") == name
        assert "Joined in one command with" in page.text_content("#node")
        assert page.locator("#graph .node").count() < 20


@pytest.mark.models
def test_an_executable_of_format_1_has_a_report(browser, tmp_path):
    executable = tilecast.load(FIXTURES / "executables-format-1" / "network-dlf16.tcast")
    tilecast.profile(executable).save_report(tmp_path / "report.html")
    with opened(browser, tmp_path / "report.html") as page:
        assert page.is_visible("#no-graph")
        layers = len(tilecast.profile(executable).summary()["layers"])
        assert page.locator("#layers tbody tr").count() == layers <= page.locator("#modules tbody tr").count()


@pytest.mark.models
@pytest.mark.parametrize("width", [1400, 700])
def test_a_comparison_shows_each_figure_by_layer(browser, tmp_path, width):
    model = matmul(1, 2048, 2048, name=HOSTILE)
    difference = tilecast.diff(*(tilecast.profile(tilecast.compile(model, weights=each)) for each in (None, "int8")))
    difference.save_report(tmp_path / "diff.html")
    with opened(browser, tmp_path / "diff.html", width) as page:
        assert page.text_content("#verdict").startswith("Latency falls by")
        assert page.text_content("#differences") == "weights: dlf16 -> int8"
        page.select_option("#figure", "DRAM traffic")
        cells = page.locator("#layers tbody tr").first.locator("td").all_text_contents()
        assert cells[:4] == [SHOWN, "8.4 MB", "4.2 MB", "-4.2 MB"]
        assert (page.title(), page.locator("img, a[href='x'], svg a").count()) == ("Tilecast comparison", 0)


@pytest.mark.models
def test_a_notebook_shows_the_report(browser, tmp_path):
    frame = tilecast.profile(tilecast.compile(matmul()))._repr_html_()
    (tmp_path / "notebook.html").write_text(f'<meta charset="utf-8">{frame}', encoding="utf-8")
    with opened(browser, tmp_path / "notebook.html") as page:
        assert page.frames[1].locator("#timeline image").count() == 2


@pytest.mark.models
def test_the_pareto_front_leaves_out_beaten_points(browser, tmp_path):
    net = Builder()
    onnx.save(net.model(net.op("MatMul", net.input("x", (1, 2048)), net.random(2048, 2048))), tmp_path / "<b>.onnx")
    grid = ["--set", "dram.gb_per_s=64,128", "--precision", "f32,f16"]
    run_tilecast("sweep", "<b>.onnx", *grid, cwd=tmp_path)
    with opened(browser, tmp_path / "sweep.html") as page:
        assert page.text_content("h1") == "Sweep of <b>.onnx"
        front = page.locator("#front td:first-child")
        assert front.all_text_contents() == [f"dram.gb_per_s={rate}, precision=f16" for rate in (64, 128)]
        page.select_option("#x", "samples_per_s")
        assert front.all_text_contents() == ["dram.gb_per_s=128, precision=f16"]


@pytest.mark.models
def test_a_serving_report_says_what_limits_the_service(browser, tmp_path):
    name = HOSTILE.replace("/", "")
    llm = tilecast.LLM(write_config(tmp_path / name, FAMILIES["llama"]), batch=2, max_len=512)
    traffic = tilecast.traffic(request_rate=1e5, num_prompts=40, random_input_len=50, random_output_len=20)
    run = llm.simulate(traffic, goodput={"ttft": 5})
    run.save_report(tmp_path / "serving.html")
    summary = run.summary()
    with opened(browser, tmp_path / "serving.html") as page:
        assert (page.text_content("h1"), page.locator("img").count()) == (f"Serving {SHOWN.replace('/', '')}", 0)
        assert page.text_content(".verdict.overloaded") == summary["verdict"]
        assert f"{summary['p99_ttft_ms']:,.1f}" in page.text_content("#latencies tr:nth-child(2)")
        assert page.locator("#distributions .scatterlayer .trace").count() == 4
        assert page.text_content("#slowest tr:nth-child(2) td") == "39"
        queue, batch = (page.evaluate(f"document.getElementById('history').data[{row}].y") for row in (1, 2))
        waited_ms = sum(queue) / len(queue) * summary["duration"] * 1000
        assert waited_ms == pytest.approx(40 * summary["mean_wait_ms"])  # Little's law
        assert max(batch) == pytest.approx(2)
    llm.simulate([{"arrival_s": 0, "prompt_tokens": 600, "new_tokens": 1}]).save_report(tmp_path / "failed.html")
    with opened(browser, tmp_path / "failed.html") as page:
        assert "1 request failed" in page.text_content("#verdict")
