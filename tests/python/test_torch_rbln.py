"""The stand-in for `rebel`, called directly."""

import gc
import importlib
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace

import tilecast
from command_line import run_tilecast

pytestmark = pytest.mark.models

STORED = Path(__file__).parent.parent / "fixtures/rbln-format-1"
WIDTH = 128
X = [("x", [4, WIDTH], "float32")]
WITH_TOTAL = [*X, ("total", [4, WIDTH], "float32")]


@pytest.fixture
def rebel(monkeypatch):
    monkeypatch.setenv("TILECAST_NPU_PRECISION", "f32")
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    tilecast.rbln.install()
    torch.manual_seed(0)
    yield importlib.import_module("rebel")
    del sys.modules["rebel"], sys.modules["rebel.compile_context"]


class Pair(torch.nn.Module):
    def forward(self, *inputs):
        return inputs[0] - inputs[1], None, inputs[0] * 2


class Adding(torch.nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x, total):
        total.add_(self.layer(x))
        return x[0, :1]


class Reading(Adding):
    def forward(self, x, total):
        return self.layer(total) + x


class Graphs:
    """Two that share a layer, and a static tensor that starts as ones."""

    def __init__(self, rebel, **options):
        self.layer, self.x = torch.nn.Linear(WIDTH, WIDTH).requires_grad_(False), torch.randn(4, WIDTH)
        self._rebel, self._options, self._total = rebel, options, torch.ones(4, WIDTH)
        self._context = rebel.compile_context.CompileContext(use_weight_sharing=True)
        self._context.mark_static_address(self._total, "total")

    def compile(self, kind, **options):
        arguments = {"example_inputs": (self.x, self._total), "compile_context": self._context}
        return self._rebel.compile_from_torch(kind(self.layer), WITH_TOTAL, **arguments, **self._options | options)

    def assert_reads(self, runtime, additions):
        expected = self.layer(1 + additions * self.layer(self.x)) + self.x
        np.testing.assert_allclose(runtime(self.x), expected, atol=1e-4)


def test_a_call_takes_inputs_by_position_or_name_and_fills_buffers(rebel):
    compiled = rebel.compile_from_torch(Pair(), [("a", [3], "float32"), ("b", (3,), torch.float32)])
    runtime, a, b = rebel.Runtime(compiled, tensor_type="pt"), torch.randn(3), torch.randn(3)
    torch.testing.assert_close(runtime(b=b, a=a), [a - b, a * 2])
    torch.testing.assert_close(runtime(a, b, None, unused=None), [a - b, a * 2])
    table = torch.zeros(3, 2)
    runtime(a, b=b, out=[table[:, 0], table[:, 1]])
    torch.testing.assert_close(table, torch.stack([a - b, a * 2], 1))
    assert isinstance(compiled.create_runtime().run(a.numpy(), b.numpy())[0], np.ndarray)
    for call, message in [
        (lambda: runtime(a), "no value was given for input 'b'"),
        (lambda: runtime(a, b, c=a), "no input named 'c'"),
        (lambda: runtime(a, b, a=a), "'a' is given both"),
        (lambda: runtime(a, b, a), "got 3 inputs"),
        (lambda: runtime(a, b[:2]), r"'b' has shape \[2\]"),
        (lambda: runtime(a, b, out=table), "out has 1 buffer"),
        (lambda: runtime(a, b, out=[a, table]), r"out\[1\] is float32 \[3, 2\]"),
        (lambda: rebel.Runtime(compiled, device=-1)(a, b), "dummy"),
        (lambda: rebel.Runtime(compiled, device=16), "no device 16"),
        (lambda: rebel.Runtime(compiled, device=[0, 1]), "compiled for 1 device"),
    ]:
        with pytest.raises(tilecast.InputError, match=message):
            call()
    rebel.Runtime(compiled, timeout=1)(a, b)
    with pytest.raises(tilecast.RunError, match="timeout"):
        rebel.Runtime(compiled, timeout=1e-9)(a, b)


def test_what_is_lacking_is_named(rebel, monkeypatch):
    compiled = rebel.compile_from_torch(torch.nn.ReLU(), X)
    for use in [
        lambda: rebel.absent,
        lambda: rebel.compile_context.absent,
        lambda: compiled.absent,
        lambda: rebel.Runtime(compiled).absent,
        lambda: rebel.CompileContext().absent,
        lambda: rebel.compile_from_torch(torch.nn.ReLU(), X, absent=1),
        lambda: rebel.Runtime(compiled, absent=1),
        lambda: rebel.CompileContext(absent=1),
    ]:
        with pytest.raises(tilecast.UnsupportedError, match="absent"):
            use()
    assert not hasattr(rebel, "absent")
    monkeypatch.setenv("RBLN_QUANT_BITS", "4")
    with pytest.raises(tilecast.UnsupportedError, match="RBLN_QUANT_BITS"):
        rebel.compile_from_torch(torch.nn.ReLU(), X)


def test_lists_of_inputs_are_buckets(rebel):
    layer = torch.nn.Linear(WIDTH, 8)
    runtime = rebel.Runtime(rebel.compile_from_torch(layer, [X, [("x", [1, WIDTH], "float32")]]), tensor_type="pt")
    for x in (torch.randn(1, WIDTH), torch.randn(4, WIDTH)):
        torch.testing.assert_close(runtime(x), layer(x))


@pytest.mark.parametrize("options", [{}, {"npu": "RBLN-CR03", "num_devices": 2}])
def test_a_graph_that_comes_late_finds_the_static_tensor_as_earlier_calls_left_it(rebel, options):
    graphs = Graphs(rebel, **options)
    add = rebel.Runtime(graphs.compile(Adding))
    add(graphs.x)
    read = rebel.Runtime(graphs.compile(Reading))
    graphs.assert_reads(read, 1)
    with tilecast.record() as timing:
        add(graphs.x)
        graphs.assert_reads(read, 2)
    summary = timing.summary()
    assert (summary["calls"], summary["devices"]) == (2, options.get("num_devices", 1))
    assert summary["target"] == ("rebel100" if options else "atom")


@pytest.mark.parametrize("order", [(Adding, Reading), (Reading, Adding)])
def test_files_that_were_saved_apart_share_a_static_tensor_and_each_opening_has_its_own(rebel, tmp_path, order):
    graphs = Graphs(rebel)
    for kind in order:
        graphs.compile(kind).save(tmp_path / f"{kind.__name__}.rbln")
    add, read, add_again, read_again = (rebel.Runtime(tmp_path / f"{name}.rbln") for name in ["Adding", "Reading"] * 2)
    add(graphs.x)
    add_again(graphs.x)
    add_again(graphs.x)
    graphs.assert_reads(read, 1)
    graphs.assert_reads(read_again, 2)


@pytest.mark.parametrize("order", ["abab", "abba"])
def test_equal_models_in_two_folders_keep_their_static_tensors_apart(rebel, tmp_path, order):
    for folder in "ab":
        torch.manual_seed(0)
        graphs = Graphs(rebel)
        (tmp_path / folder).mkdir()
        for kind in (Adding, Reading):
            graphs.compile(kind).save(tmp_path / folder / f"{kind.__name__}.rbln")
    assert (tmp_path / "a/Reading.rbln").read_bytes() == (tmp_path / "b/Reading.rbln").read_bytes()
    files = zip(order, ["Adding", "Adding", "Reading", "Reading"], strict=True)
    runtimes = {folder + name: rebel.Runtime(tmp_path / folder / f"{name}.rbln") for folder, name in files}
    runtimes["aAdding"](graphs.x)
    graphs.assert_reads(runtimes["aReading"], 1)
    graphs.assert_reads(runtimes["bReading"], 0)


@pytest.mark.parametrize("others", [(torch.nn.ReLU(), torch.nn.Tanh()), (torch.nn.PReLU(), torch.nn.PReLU(init=2))])
def test_models_that_differ_only_in_a_later_graphs_ops_or_weights_are_not_taken_for_one(rebel, tmp_path, others):
    x = torch.randn(4, WIDTH)
    for name, other in zip("ab", others, strict=True):
        context, modules = rebel.CompileContext(), (Counting(), torch.nn.Sequential(other))
        for at, each in enumerate([rebel.compile_from_torch(each, X, compile_context=context) for each in modules]):
            each.save(tmp_path / f"{name}{at}.rbln")
    runtimes = [rebel.Runtime(tmp_path / f"{name}.rbln", tensor_type="pt") for name in ("a0", "b1", "a1")]
    torch.testing.assert_close([runtimes[2](x), runtimes[1](x)], [each(x) for each in others])


def test_weights_lie_once_on_the_device_and_in_a_folder_and_a_static_tensor_stays_off_the_link(rebel, tmp_path):
    graphs = Graphs(rebel)
    first, second = graphs.compile(Adding), graphs.compile(Reading)
    first.save(tmp_path / "first.rbln")
    second.save(tmp_path / "second.rbln")
    weights, executable = 4 * WIDTH * WIDTH, tilecast.load(tmp_path / "first.rbln")
    tilecast.verify(executable)
    (dram,) = executable._core.chiplets
    assert weights <= dram.state_offset - dram.weights_offset < 1.1 * weights
    assert (tmp_path / "second.rbln").stat().st_size < weights < (tmp_path / "first.rbln").stat().st_size
    moved = [each["bytes"] for each in tilecast.profile(executable).commands() if each["kind"] == "External HDMA"]
    assert graphs.x.nbytes <= sum(moved) < 1.5 * graphs.x.nbytes

    listing = run_tilecast("inspect", "second.rbln", cwd=tmp_path)
    assert listing.index("entry Reading") < listing.index("entry Adding")
    graphs.assert_reads(rebel.Runtime(tmp_path / "second.rbln"), 0)
    (tmp_path / "apart").mkdir()
    with pytest.raises(tilecast.FileError, match=r"shares its weights with 'first\.rbln', which is missing"):
        rebel.Runtime(shutil.copy(tmp_path / "second.rbln", tmp_path / "apart"))
    second.save(tmp_path / "apart/whole.rbln")
    graphs.assert_reads(rebel.Runtime(tmp_path / "apart/whole.rbln"), 0)


class Counting(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("count", torch.zeros(1))

    def forward(self, x):
        self.count += 1
        return x + self.count


def test_modules_of_one_context_share_only_the_buffers_that_they_both_hold(rebel):
    context, shared = rebel.CompileContext(), Counting()
    compiled = [rebel.compile_from_torch(each, X, compile_context=context) for each in (shared, Counting(), shared)]
    runtimes = list(map(rebel.Runtime, compiled))
    assert [runtime(torch.zeros(4, WIDTH))[0, 0] for runtime in runtimes] == [1, 1, 2]


def test_a_context_refuses_another_chip_and_weights_that_changed_before_it_was_finished(rebel):
    graphs = Graphs(rebel)
    compiled = graphs.compile(Adding)
    with pytest.raises(tilecast.InputError, match="the same npu and num_devices"):
        graphs.compile(Reading, npu="RBLN-CR03")
    graphs.layer.weight.data[0, 0] += 1
    with pytest.raises(tilecast.InputError, match=r"'layer\.weight' has changed"):
        rebel.Runtime(compiled)


def test_models_on_one_device_must_fit_its_memory_together(rebel, monkeypatch, tmp_path):
    (tmp_path / "small.toml").write_text(tilecast.target("atom", {"dram.size_gib": 1.5 / 1024}).to_toml())
    monkeypatch.setenv("TILECAST_NPU", str(tmp_path / "small.toml"))
    rebel.compile_from_torch(torch.nn.Linear(WIDTH, 2048), X).save(tmp_path / "model.rbln")
    held = [rebel.Runtime(tmp_path / "model.rbln", device=device) for device in (0, 1)]
    with pytest.raises(RuntimeError, match="Lack of device memory: device 0"):
        rebel.Runtime(tmp_path / "model.rbln")
    held.clear()
    assert rebel.Runtime(tmp_path / "model.rbln")(torch.zeros(4, WIDTH)).shape == (4, 2048)


def test_the_profiler_writes_one_trace_of_the_runtimes_that_ask_for_it(rebel, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    compiled, x = rebel.compile_from_torch(torch.nn.ReLU(), X), torch.zeros(4, WIDTH)
    runtimes = [rebel.Runtime(compiled, activate_profiler=flag) for flag in (True, False, True)]
    assert len([runtime(x) for runtime in runtimes]) == 3
    del runtimes
    gc.collect()
    (path,) = tmp_path.glob("rbln_*.pb")
    packets = Trace.FromString(path.read_bytes()).packet
    assert {"Device 0", "Host", "Neural Engine Clusters"} <= {each.track_descriptor.name for each in packets}
    names = {name.name for each in packets for name in each.interned_data.event_names}
    names |= {each.track_event.name for each in packets}
    assert {name for name in names if name.startswith("Device Workload")} == {"Device Workload_0", "Device Workload_1"}


def test_other_files_are_refused_for_what_they_are(rebel, tmp_path):
    tilecast.compile(torch.nn.ReLU(), example_inputs=(torch.zeros(2),)).save(tmp_path / "plain.tcast")
    (tmp_path / "real.rbln").write_bytes(bytes(range(256)))
    (tmp_path / "short.rbln").write_bytes((STORED / "add.rbln").read_bytes()[:100])
    for name, message in [("plain.tcast", "tilecast.load"), ("real.rbln", "a real one"), ("short.rbln", "cut short")]:
        with pytest.raises(tilecast.FileError, match=message):
            rebel.RBLNCompiledModel(tmp_path / name)


def test_stored_files_of_format_1_still_share_their_static_tensor(rebel):
    """They hold Adding and Reading, over a layer that doubles."""
    add, read, x = rebel.Runtime(STORED / "add.rbln"), rebel.Runtime(STORED / "read.rbln"), torch.randn(2, 8)
    add(x)
    np.testing.assert_allclose(read(x=x), 2 * (1 + 2 * x) + x, atol=1e-5)


class Hooking(torch.nn.Module):
    """As transformers does, for hidden states."""

    def __init__(self):
        super().__init__()
        self.layer, self.is_hooked = torch.nn.ReLU(), False

    def forward(self, x):
        if not self.is_hooked:
            self.layer.register_forward_hook(lambda _layer, _inputs, output: output * 2)
            self.is_hooked = True
        return self.layer(x)


def test_a_hook_that_the_first_call_installs_acts_once_and_is_not_left_behind(rebel):
    module, x = Hooking(), torch.arange(4.0)
    runtime = rebel.Runtime(rebel.compile_from_torch(module, example_inputs=[x]))
    assert runtime(x).tolist() == module(x).tolist() == [0, 2, 4, 6]
