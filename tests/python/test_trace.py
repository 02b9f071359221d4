"""Traces have the layout of docs/traces.md, track for track."""

import re
from collections import Counter, defaultdict

import pytest

import small_models
import tilecast
from traces import DecodedTrace, assert_holds_every_command

TRANSFERS = ("Neural DMA", "Task DMA", "External HDMA", "Device HDMA")
DEVICE_COMMANDS = ("Neural Engine Clusters", *TRANSFERS, "Device Sync", "General Compute Engine")
CHIPLETS = [f"Chiplet {index}" for index in range(4)]
ATOM_TRACKS = {("Host",), *((name,) for name in DEVICE_COMMANDS)}
REBEL100_TRACKS = {
    ("Host",),
    ("Device Workload",),
    *((chiplet,) for chiplet in CHIPLETS),
    *((chiplet, name) for chiplet in CHIPLETS for name in DEVICE_COMMANDS),
}
COLLECTIVE_TRACKS = {("CCL Workload",), ("CCL",), ("CCL", "CCL Command")}
CALLS = 3


class Traced:
    def __init__(self, model, chip, devices, folder):
        self.rebel100, self.devices = chip == "rebel100", devices
        self.profile = tilecast.profile(tilecast.compile(model, chip, devices=devices), calls=CALLS, in_flight=2)
        self.trace = DecodedTrace(self.profile, folder)
        self.commands = [each for each in self.trace.slices if each.category in ("Host", *DEVICE_COMMANDS)]


@pytest.fixture(
    scope="module", params=[("atom", 1), ("atom", 2), ("rebel100", 1), ("rebel100", 2)], ids="{0[0]} x {0[1]}".format
)
def traced(request, tmp_path_factory):
    """Of a model large enough to be sharded over every chiplet."""
    folder = tmp_path_factory.mktemp("trace")
    return Traced(small_models.save_matvec_chain(folder, 8192, 2), *request.param, folder)


def test_tracks(traced):
    expected = ATOM_TRACKS
    if traced.rebel100:
        expected = REBEL100_TRACKS | (COLLECTIVE_TRACKS if traced.devices > 1 else set())
    assert [traced.trace.tracks(device) for device in range(len(traced.trace.roots))] == [expected] * traced.devices


def test_every_command_has_the_simulators_times(traced):
    assert_holds_every_command(traced.trace, traced.profile, 4 if traced.rebel100 else 1)


def test_slice_names_count_each_layers_commands(traced):
    indices = defaultdict(list)
    for each in traced.commands:
        workload = r"W\1_" if traced.rebel100 and each.category != "Host" else ""
        name = re.fullmatch(rf"(\d+)_{workload}{re.escape(each.annotations['layer'])}_(\d+)", each.name)
        indices[int(name[1]), each.annotations["layer"]].append(int(name[2]))
    assert {call for call, _ in indices} == set(range(CALLS))
    assert all(sorted(found) == list(range(len(found))) for found in indices.values())


def test_annotations(traced):
    for each in traced.commands:
        if each.category in TRANSFERS:
            assert each.annotations["bytes"] > 0
            assert each.annotations["src"].startswith(("host", "dram", "shared", "scratchpad"))
            assert each.annotations["dst"].startswith(("host", "dram", "shared", "scratchpad"))
    macs = sum(each.annotations.get("macs", 0) for each in traced.commands)
    assert macs == CALLS * traced.profile.summary()["macs"]


def test_a_window_spans_its_calls_device_commands(traced):
    slices = traced.trace.on("Device Workload" if traced.rebel100 else "Host")
    windows = {(w.device, w.name): (w.start_ns, w.end_ns) for w in slices if w.name.startswith("Device Workload")}
    inside = defaultdict(list)
    for each in traced.commands:
        if each.category != "Host":
            inside[each.device, f"Device Workload_{each.name.split('_')[0]}"] += [each.start_ns, each.end_ns]
    assert len(windows) == CALLS * traced.devices
    assert windows == {key: (min(times), max(times)) for key, times in inside.items()}


def test_profiling_overhead(traced):
    names = ["Profile Wait", "Profile Readback", "Profile Workload"] if traced.rebel100 else ["Profiling Overhead"]
    found = Counter(each.name for each in traced.trace.on("Host") if each.device == 0 and each.name.startswith("Prof"))
    assert found == dict.fromkeys(names, CALLS)


def test_each_flow_joins_two_commands_forward_in_time(traced):
    ends = defaultdict(list)
    for each in traced.commands:
        for flow in each.flows_out + each.flows_in:
            ends[flow].append(each)
    assert ends
    for source, destination in ends.values():
        assert source.end_ns <= destination.start_ns


def test_counters_show_sram_and_dram(traced):
    for word in ("SRAM", "DRAM"):
        assert max(max(values) for name, values in traced.trace.counters.items() if word in name) > 0


def test_a_collective_covers_its_commands(traced):
    workloads = {(each.device, each.name): each for each in traced.trace.on("CCL Workload")}
    commands = traced.trace.on("CCL", "CCL Command")
    assert bool(commands) == (traced.rebel100 and traced.devices > 1)
    assert len(commands) == len(traced.trace.on("CCL Workload"))
    for each in commands:
        whole = workloads[each.device, each.name]
        assert whole.start_ns <= each.start_ns < each.end_ns <= whole.end_ns


def test_overlapping_windows_stack_on_lanes(tmp_path):
    traced = Traced(small_models.matmul(1, 2048, 2048), "rebel100", 1, tmp_path)
    first, second, _ = traced.trace.on("Device Workload")
    assert second.start_ns < first.end_ns
    lanes = [traced.trace.descriptors[each.track_uuid] for each in (first, second)]
    assert lanes[0].uuid != lanes[1].uuid
    assert lanes[0].sibling_merge_key == lanes[1].sibling_merge_key != ""


def test_embedding_rows_are_addressed_on_the_device(tmp_path):
    traced = Traced(small_models.encoder(), "atom", 1, tmp_path)
    assert traced.trace.on("General Compute Engine")
    assert_holds_every_command(traced.trace, traced.profile, 1)
