"""What a module keeps from call to call: state on the device, or a refusal, but never a frozen value."""

import copy
import itertools
import types

import pytest
import torch
from torch import nn

import tilecast
from torch_eager import assert_close, eager, seeded

pytestmark = pytest.mark.models


class Holder(nn.Module):
    """`step(self, *inputs)` as a module, with these buffers and plain attributes."""

    def __init__(self, step, buffers=None, **attributes):
        super().__init__()
        self.step = step
        for name, tensor in (buffers or {}).items():
            self.register_buffer(name, tensor)
        vars(self).update(attributes)

    def forward(self, *inputs):
        return self.step(self, *inputs)


def follow(modules, calls, target="atom", **options):
    """Compiles the entries, then makes the calls on the chip and in PyTorch. Compiling must change no module."""
    examples, twins = dict(reversed(calls)), copy.deepcopy(modules)
    executable = tilecast.compile(modules, target, example_inputs=examples, precision="f32", **options)
    tilecast.verify(executable)
    runtime = tilecast.Runtime(executable, shuffle_seed=1)
    for entry, inputs in calls:
        expected = eager(twins[entry], inputs)
        assert_close(eager(modules[entry], inputs), expected)
        assert_close(map(torch.as_tensor, runtime.run(*inputs, entry=entry)), expected)
    return executable


def alone(module, shape=(4,), count=4):
    return follow({"main": module}, [("main", seeded(shape, seed=seed)) for seed in range(count)])


class StreamingConvolution(nn.Module):
    """It also logs each result in a ring, which is 1 MiB in a 16-bit type."""

    def __init__(self, channels=64, rows=8192):
        super().__init__()
        self.conv = nn.Conv1d(channels, channels, 5)
        self.register_buffer("tail", torch.randn(1, channels, 4))
        self.register_buffer("log", torch.randn(rows, channels))
        self.register_buffer("position", torch.tensor(rows - 100))

    def forward(self, chunk):
        window = torch.cat([self.tail, chunk], 2)
        self.tail = window[..., -4:]
        result = self.conv(window)
        places = (self.position + torch.arange(chunk.shape[2])) % len(self.log)
        self.log.index_copy_(0, places, result[0].T)
        self.position += chunk.shape[2]
        return result, self.log[places - 40]


@pytest.mark.parametrize("target", ["atom", "rebel100"])
def test_a_streaming_convolution_moves_only_the_rows_that_it_logs(target):
    torch.manual_seed(0)
    module, calls = StreamingConvolution(), [("main", seeded((1, 64, 16), seed=seed)) for seed in range(40)]
    rounded = tilecast.compile(module, target, example_inputs=calls[0][1], host="never")
    for executable in (rounded, follow({"main": module}, calls, target, host="never")):
        assert tilecast.profile(executable).summary()["dram_bytes"] < 400_000


def add_in_place(self, x):
    return self.total.add_(x) * 2


def assign(self, x):
    old = self.total
    self.total = old + x
    return old, self.total


def assign_data(self, x):
    self.total.data = self.total * 2 + x
    self.total.data[1] += 1
    return self.total + 0


def add_a_number(self, x):
    self.total += 1
    return x * self.total


@pytest.mark.parametrize("step", [add_in_place, assign, assign_data, add_a_number])
@pytest.mark.parametrize("is_buffer", [True, False])
def test_a_tensor_that_forward_changes_is_state(step, is_buffer):
    held = {"total": torch.arange(4.0)}
    alone(nn.Sequential(Holder(step, held) if is_buffer else Holder(step, **held)))


def test_state_in_containers_and_objects_and_a_tensor_that_starts_in_two_places():
    def step(self, x):
        self.pair = self.cell(x, self.pair)
        self.memory.items["a"], self.memory.items["b"][0] = self.memory.items["b"][0] + x, self.memory.items["a"]
        return self.pair[1] + self.memory.items["b"][0] + self.start

    start = torch.ones(4)
    memory = types.SimpleNamespace(items={"a": torch.zeros(4), "b": [start]})
    module = Holder(step, {"start": start}, pair=(start, start), memory=memory)
    module.cell = nn.LSTMCell(4, 4)
    alone(module)


def count(self, x):
    self.held += 1
    return x * (self.held > 5)


def start_from_none(self, x):
    self.held = x if self.held is None else self.held + x
    return self.held


def keep_the_first(self, x):
    self.held = x if self.held is None else self.held
    return x - self.held


def grow(self, x):
    self.held = torch.cat([self.held, x])
    return self.held.sum()


def append(self, x):
    self.held.append(x)
    return sum(self.held)


@pytest.mark.parametrize(
    ("step", "held"), [(count, 0), (start_from_none, None), (keep_the_first, None), (grow, torch.ones(1)), (append, [])]
)
def test_a_change_that_cannot_be_state_is_refused(step, held):
    module, before = Holder(step, held=held), repr(held)
    with pytest.raises(tilecast.UnsupportedError, match=r"forward changes 'held.*keeps its shape"):
        tilecast.compile(module, example_inputs=seeded((4,)))
    assert repr(module.held) == before


def test_a_cached_table_and_what_is_kept_only_for_debugging_are_harmless():
    def step(self, x):
        if self.table is None:
            self.table = torch.arange(len(x)) + torch.ones_like(x)
        self.last = self.total.add_(x * self.table)
        self.last = self.last * 2
        self.calls += 1
        self.inputs.append(x)
        return self.last

    alone(Holder(step, {"total": torch.ones(4)}, table=None, calls=0, inputs=[]))


def test_state_that_overlaps_another_tensor_is_refused():
    total = torch.zeros(4)
    module = Holder(lambda self, x: self.total.add_(x)[:2] + self.half_of_it, {"total": total}, half_of_it=total[:2])
    with pytest.raises(tilecast.UnsupportedError, match="'total', which shares memory with 'half_of_it'"):
        tilecast.compile(module, example_inputs=seeded((4,)))


def put(index, value):
    return lambda cache, x, at: cache.__setitem__(index(at), value(x))


# On a cache of [4, 3, 512, 32], with x of [4, 3, 3, 32] and three indices.
WRITES = {
    "index_copy": lambda cache, x, at: cache.index_copy_(2, at[:2], x[:, :, :2]),
    "last axis": lambda cache, x, at: cache[1, 2].index_copy_(1, at[:1] % 32, x[0, 0, 0, :1].expand(512, 1)),
    "index_add": lambda cache, x, at: cache.index_add_(2, at, x, alpha=2),
    "index_fill": lambda cache, _, at: cache.index_fill_(2, at, 3.5),
    "index_reduce": lambda cache, x, at: cache.index_reduce_(2, at, x, "amax"),
    "scatter": lambda cache, x, at: cache.scatter_(2, at[:2, None].expand(4, 3, 2, 32), x),
    "scatter_add": lambda cache, x, at: cache.scatter_add_(2, (x[..., :5] > 0).long() + at[0], x),
    "accumulate": lambda cache, x, at: torch.ops.aten.index_put_(cache, [at % 4, None, -at], x[1], True),
    "flattened": lambda cache, x, at: cache.view(-1, 32).index_copy_(0, at[:2] * 7, x[0, 0, :2]),
    "transposed": lambda cache, x, at: cache[1:].permute(2, 0, 3, 1).index_copy_(0, at[:2], x[1:, :2].movedim(1, 0).mT),
    "slice": put(lambda _: (..., slice(7, 10), slice(None)), lambda x: x),
    "steps": put(lambda _: (slice(1, 3), 1, slice(5, 14, 3), slice(8, 16)), lambda x: x[:2, 0, :, :8]),
    "of a layer": put(lambda at: (2, slice(None), at[:2]), lambda x: x[0, :, :2]),
    "of a slice": put(lambda at: (slice(1, 3), slice(None), -at[:2]), lambda x: x[:2, :, :2]),
    "apart": put(lambda at: (at[:2] % 4, slice(None), at[:2]), lambda x: x[:2, :, 0]),
    "position": put(lambda at: (..., at[0], slice(None)), lambda x: x[:, :, 0]),
    "from a position": put(lambda at: (..., slice(at[0], at[0] + 3), slice(None)), lambda x: x),
    "narrow": lambda cache, x, at: cache.narrow(2, at[0].item(), 3).copy_(x),
}


@pytest.mark.filterwarnings("ignore:index_reduce")
def test_a_write_touches_only_its_rows():
    def writer(name):
        def write(self, x, at):
            WRITES[name](self.cache, x, at)

        return Holder(write, {"cache": cache})

    (cache,) = seeded((4, 3, 512, 32))
    modules = {"read": Holder(lambda self: self.cache + 0, {"cache": cache}), **{name: writer(name) for name in WRITES}}
    calls = []
    for seed, (name, at) in enumerate(itertools.product(WRITES, [[9, 2, 9], [500, 9, 9]])):
        calls += [(name, (*seeded((4, 3, 3, 32), seed=seed), torch.tensor(at))), ("read", ())]
    executable = follow(modules, calls, host="never")
    for name in WRITES:
        assert tilecast.profile(executable, entry=name).summary()["dram_bytes"] < cache.nbytes / 12, name


def test_rows_that_are_read_after_they_are_replaced():
    def delay(self, x):
        old = self.line[2:4].clone()
        self.line[2:4] = x
        return old

    line = torch.randn(16384, 4)
    assert tilecast.profile(alone(Holder(delay, {"line": line}))).summary()["dram_bytes"] < line.nbytes / 100


def test_an_index_out_of_range_traps_and_does_not_reach_a_neighbour():
    def write(self, at):
        self.cache[0, at] = 1.0

    executable = tilecast.compile(Holder(write, {"cache": torch.zeros(4, 8, 2)}), example_inputs=torch.tensor([0]))
    with pytest.raises(tilecast.RunError, match=r"index 8 is out of range \[-8, 8\)"):
        tilecast.Runtime(executable).run(torch.tensor([8]))


def test_entries_share_by_tensor_object_and_not_by_name():
    def encode(self, x):
        self.memory.copy_(self.layer(x))
        self.own += 1

    def step(self, x):
        self.own += x
        return self.layer(self.seen * self.own)

    memory, layer = torch.zeros(256), nn.Linear(256, 256)
    modules = {
        "encode": Holder(encode, {"memory": memory, "own": torch.ones(256)}),
        "step": Holder(step, {"own": torch.ones(256)}, seen=memory),
    }
    modules["encode"].layer = modules["step"].layer = layer
    entries = ["step", "encode", "step", "step", "encode", "step"]
    executable = follow(modules, [(entry, seeded((256,), seed=seed)) for seed, entry in enumerate(entries)])
    (dram,) = executable._core.chiplets
    assert dram.state_offset - dram.weights_offset < 1.1 * layer.weight.nbytes


def test_an_attribute_that_one_entry_makes_for_another_is_refused():
    shared = types.SimpleNamespace(memory=None)
    modules = {
        "encode": Holder(lambda self, x: setattr(self.shared, "memory", x) or x, shared=shared),
        "step": Holder(lambda self, x: x if self.shared.memory is None else x + self.shared.memory, shared=shared),
    }
    with pytest.raises(tilecast.UnsupportedError, match=r"entry 'encode'.*'shared.memory', which another entry"):
        tilecast.compile(modules, example_inputs=dict.fromkeys(modules, seeded((4,))))


@pytest.mark.parametrize("route", ["module", "file"])
def test_buckets_share_state_which_survives_saving_and_can_be_reset(tmp_path, route):
    module = Holder(lambda self, x: x + self.total.add_(x.sum(0)), {"total": torch.ones(4)})
    model, examples = module, seeded((2, 4))
    if route == "file":
        program = torch.export.export(module, examples, dynamic_shapes=(({0: torch.export.Dim("batch")},),))
        model, examples = tmp_path / "model.pt2", None
        torch.export.save(program, model)
    options = {"example_inputs": examples, "buckets": {"batch": [1, 3]}}
    tilecast.compile(model, precision="f32", **options).save(tmp_path / "model.tcast")
    checked = tilecast.check(model, **options)
    assert checked.layers
    assert checked.first_fault is None
    runtime = tilecast.Runtime(tilecast.load(tmp_path / "model.tcast"))
    for twin in (copy.deepcopy(module), module):
        for inputs in (seeded((3, 4)), seeded((1, 4)), seeded((3, 4))):
            assert_close(runtime.run(*inputs), eager(twin, inputs))
        runtime.reset()


def test_check_finds_a_state_that_overflows():
    module = Holder(lambda self, x: self.total.add_(x) / 1e6, {"total": torch.full((4,), 1e6)})
    assert tilecast.check(module, example_inputs=seeded((4,)), precision="f16").first_fault.status == "overflow"
