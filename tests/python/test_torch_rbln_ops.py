"""`torch.ops.rbln_custom_ops` against plain PyTorch over whole sequences, and the memory of their caches."""

import itertools

import numpy as np
import pytest
import torch
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

import tilecast
from test_torch_rbln import rebel  # noqa: F401

pytestmark = pytest.mark.models

HEADS, GROUP, WIDTH, CHUNK, SCALE = 2, 3, 16, 8, 0.3


class Calling(torch.nn.Module):
    """Passes its inputs to one op, by their names."""

    def __init__(self, op, names, **fixed):
        super().__init__()
        self.op, self.names, self.fixed = op, names, fixed

    def forward(self, *inputs):
        return getattr(torch.ops.rbln_custom_ops, self.op)(**dict(zip(self.names, inputs, strict=True)), **self.fixed)


class Layer:
    """The graphs of one layer of attention, for one sequence at a time."""

    def __init__(self, rebel, blocks, block_size, dtype=torch.float32, **options):  # noqa: F811
        self._rebel, self._options, self._block_size = rebel, options, block_size
        self._context = rebel.CompileContext(use_weight_sharing=True)
        shape = blocks, HEADS, 1, block_size, WIDTH
        self._caches = {name: torch.empty(shape, dtype=dtype, device="meta") for name in ("kcache", "vcache")}
        for name, cache in self._caches.items():
            self._context.mark_static_address(cache, name)

    def compile(self, op, tokens, inputs, **fixed):
        examples = dict(zip("qkv", tokens_of(tokens), strict=True)) | inputs | self._caches
        module = Calling(op, list(examples), scale=torch.tensor(SCALE), block_size=self._block_size, **fixed)
        info = [(name, each.shape, each.dtype) for name, each in examples.items()]
        return self._rebel.compile_from_torch(
            module, info, list(examples.values()), compile_context=self._context, **self._options
        )


def tokens_of(count):
    return [torch.randn(1, HEADS, group, count, WIDTH) for group in (GROUP, 1, 1)]


def part_of(tokens, start, real, count):
    """The padding is large, so that it would show."""
    return [torch.nn.functional.pad(x[..., start : start + real, :], (0, 0, 0, count - real), value=9) for x in tokens]


def attended(tokens, is_seen, sinks=None):
    q, k, v = tokens
    scores = (q @ k.mT * SCALE).masked_fill(~is_seen, -torch.inf)
    sinks = torch.full([HEADS * GROUP], -torch.inf) if sinks is None else sinks
    scores = torch.cat([scores, sinks.reshape(1, HEADS, GROUP, 1, 1).expand(*scores.shape[:-1], 1)], -1)
    return scores.softmax(-1)[..., :-1] @ v


def whole(*numbers):
    return torch.tensor([numbers], dtype=torch.int32)


def distances(count):
    return torch.arange(count)[:, None] - torch.arange(count)


@pytest.mark.parametrize(("window", "both_ways"), [(1, False), (5, False), (12, True), (33, False)])
def test_a_sliding_cache_follows_chunks_and_steps_of_any_length(rebel, window, both_ways):  # noqa: F811
    layer, sinks = Layer(rebel, 2, window), torch.randn(HEADS * GROUP, 1)
    inputs = {name: whole(0) for name in ("cache_seq_len", "cache_offset", "block_table")}
    prefill = layer.compile("paged_sliding_window_attn_prefill", CHUNK, inputs, is_bidirectional=both_ways, s_aux=sinks)
    decode = layer.compile("paged_sliding_window_attn_decode", 1, inputs, s_aux=sinks)
    runtimes = {CHUNK: rebel.Runtime(prefill), 1: rebel.Runtime(decode)}
    for _ in range(2):  # the second pair of sequences takes over the rings of the first
        lengths = torch.randint(1, CHUNK + 1, [24]).where(torch.rand(24) < 0.5, 1)
        calls, total = torch.arange(24).repeat_interleave(lengths), int(lengths.sum())
        is_before = calls[:, None] >= calls if both_ways else distances(total) >= 0
        sequences = [tokens_of(total), tokens_of(total)]
        expected = [attended(each, is_before & (distances(total) < window), sinks) for each in sequences]
        for (end, real), block in itertools.product(zip(lengths.cumsum(0), lengths, strict=True), (1, 0)):
            start, count = end - real, 1 if real == 1 else CHUNK
            seen = min(start, window)
            new = part_of(sequences[block], start, real, count)
            actual = runtimes[count](*new, whole(seen), whole(seen + real), whole(block))
            np.testing.assert_allclose(actual[..., :real, :], expected[block][..., start:end, :], atol=1e-5)


@pytest.mark.parametrize("both_ways", [False, True])
def test_a_mask_hides_keys_in_blocks_of_any_order_and_padding_may_pass_the_end(rebel, both_ways):  # noqa: F811
    inputs = {"seq": whole(0), "block_table": whole(4, 0, 2), "mask": (torch.arange(48) % 5 != 3).float()[None]}
    compiled = Layer(rebel, 5, 12).compile(
        "paged_flash_causal_attn_prefill", CHUNK, inputs, partition=12, is_bidirectional=both_ways
    )
    runtime, tokens = rebel.Runtime(compiled), tokens_of(36)
    for start, end in itertools.pairwise([0, 8, 11, 19, 27, 33, 36]):
        mask = inputs["mask"] * (torch.arange(48) < end)
        expected = attended(tokens, ((distances(36) >= 0) | both_ways) & mask[:, :36].bool())
        actual = runtime(*part_of(tokens, start, end - start, CHUNK), whole(start), whole(4, 0, 2), mask)
        np.testing.assert_allclose(actual[..., : end - start, :], expected[..., start:end, :], atol=1e-5)
    with pytest.raises(tilecast.RunError):
        runtime(*tokens_of(CHUNK), whole(12), whole(5, 0, 2), inputs["mask"])


def test_an_fp8_cache_takes_a_byte_an_element_and_is_scaled(rebel):  # noqa: F811
    """Unscaled, these values would overflow."""
    layer, tokens = Layer(rebel, 1, 32, torch.float8_e4m3fn, npu="RBLN-CR03"), tokens_of(6)
    scales = {"k_scale": torch.tensor([0.02]), "v_scale": torch.tensor([50.0])}
    compiled = layer.compile("paged_causal_attn_decode_kv_fp8", 1, {"seq": whole(0), "block_table": whole(0)}, **scales)
    assert compiled.exp_get_dram_tensor_sizes()["kcache"] == [[32 * WIDTH] * 4]  # two chiplets have each head
    runtime, tokens[2] = rebel.Runtime(compiled), tokens[2] * 1000
    actual = np.concatenate([runtime(*part_of(tokens, at, 1, 1), whole(at), whole(0)) for at in range(6)], -2)
    assert 1 < np.abs(actual - attended(tokens, distances(6) >= 0).numpy()).max() < 250


def paged_pair(rebel, **options):  # noqa: F811
    layer, inputs = Layer(rebel, 1, 32, **options), {"seq": whole(0), "block_table": whole(0, 0)}
    prefill = layer.compile("paged_causal_attn_prefill", CHUNK, inputs, is_bidirectional=False)
    return prefill, layer.compile("paged_causal_attn_decode", 1, inputs)


def test_the_graphs_of_a_context_report_their_memory_once_and_resize_one_cache(rebel, tmp_path):  # noqa: F811
    graphs, block_bytes = paged_pair(rebel, num_devices=2), 32 * WIDTH * 4
    for each in graphs:
        each.exp_multiply_buffer_size({"kcache": 6, "vcache": 6})
    for at, each in enumerate(graphs):
        each.save(tmp_path / f"{at}.rbln")
    opened = [rebel.RBLNCompiledModel(tmp_path / f"{at}.rbln") for at in range(2)]
    for pair in (graphs, opened):
        assert pair[1].exp_get_dram_tensor_sizes() == dict.fromkeys(["kcache", "vcache"], [[6 * block_bytes]] * 2)
        reports = [each.get_alloc_per_node_by_key() for each in pair]
        assert np.sum([each["DramTensor"] for each in reports], 0).tolist() == [12 * block_bytes] * 2
        layouts = tilecast.load(tmp_path / "0.rbln")._core.chiplets
        used = np.sum([list(each.values()) for each in reports], (0, 1))
        assert used.tolist() == [each.slots_offset + each.slot_bytes for each in layouts]

    for each in opened:
        each.exp_rescale_buffer_size({"kcache": (4, 3), "vcache": (4, 3)})
    assert opened[0].exp_get_dram_tensor_sizes()["vcache"] == [[8 * block_bytes]] * 2
    prefill, decode = (rebel.Runtime(each) for each in opened)
    tokens = tokens_of(41)
    for start in range(0, 40, CHUNK):
        prefill(*part_of(tokens, start, CHUNK, CHUNK), whole(start), whole(7, 6))
    actual = decode(*part_of(tokens, 40, 1, 1), whole(40), whole(7, 6))
    np.testing.assert_allclose(actual, attended(tokens, distances(41) >= 0)[..., 40:, :], atol=1e-5)

    for ratios, message in [({"k": (1, 1)}, "no static tensor 'k'"), ({"kcache": (1, 3)}, "not a whole number")]:
        with pytest.raises(tilecast.InputError, match=message):
            opened[0].exp_rescale_buffer_size(ratios)


def save_resizable(rebel, folder, **options):  # noqa: F811
    graphs = paged_pair(rebel, **options)
    folder.mkdir(exist_ok=True)
    for each in graphs:
        each.exp_multiply_buffer_size({"kcache": 2, "vcache": 2})
    for name, each in zip(("prefill", "decode"), graphs, strict=True):
        each.save(folder / f"{name}.rbln")
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_compiling_again_gives_the_same_files_and_another_model_replaces_them(rebel, tmp_path):  # noqa: F811
    first, again = (save_resizable(rebel, tmp_path / name) for name in "ab")
    other = save_resizable(rebel, tmp_path / "a", num_devices=2)
    assert first.keys() == again.keys() == other.keys() == {"prefill.rbln", "decode.rbln", "for_resizing_prefill.pt"}
    assert [name for name in first if first[name] != again[name] or first[name] == other[name]] == []


def test_only_resizing_reads_the_source_and_a_bad_one_is_a_file_error(rebel, tmp_path):  # noqa: F811
    save_resizable(rebel, tmp_path)
    (path,) = tmp_path.glob("*.pt")
    good = torch.load(path)
    name, (program, inputs, statics) = next(iter(good["graphs"].items()))
    changed = {key: each + 1 for key, each in program["weights"].items()}
    cut = {"graphs": good["graphs"] | {name: (program | {"graph": program["graph"][:99]}, inputs, statics)}}
    for change, message in [
        (cut, "is damaged"),
        (cut | {"torch": "1.0"}, "PyTorch 1.0"),
        ({"graphs": {}}, "is damaged"),
        ({"graphs": good["graphs"] | {name: (program | {"weights": {}}, inputs, statics)}}, "is damaged"),
        ({"graphs": good["graphs"] | {name: (program, inputs[:1], statics)}}, "is damaged"),
        ({"graphs": good["graphs"] | {name: (program, inputs, {0: "absent"})}}, "is damaged"),
        ({"graphs": good["graphs"] | {name: (program | {"weights": changed}, inputs, statics)}}, "is damaged"),
        ({"statics": {}}, "is damaged"),
        ({"statics": dict.fromkeys(good["statics"], (1, 2))}, "is damaged"),
        ({"family": "0"}, "another compilation"),
        ({"format": 2}, "newer Tilecast"),
        (b"cut", "is damaged"),
        (None, "is missing"),
    ]:
        path.unlink()
        if isinstance(change, dict):
            torch.save(good | change, path)
        elif change:
            path.write_bytes(change)
        opened = rebel.RBLNCompiledModel(tmp_path / "decode.rbln")
        with pytest.raises(tilecast.FileError, match=f"{path.name}.*{message}.*Compile the model again"):
            opened.exp_multiply_buffer_size({"kcache": 2})
        assert rebel.Runtime(opened)(*tokens_of(1), whole(0), whole(0, 1)).shape == (1, HEADS, GROUP, 1, WIDTH)
    (tmp_path / "apart").mkdir()
    paged_pair(rebel)[0].save(tmp_path / "apart/fixed.rbln")
    with pytest.raises(tilecast.FileError, match="a cache of fixed size"):
        rebel.RBLNCompiledModel(tmp_path / "apart/fixed.rbln").exp_multiply_buffer_size({"kcache": 2})


class Routed(torch.nn.Module):
    """As Gemma 4 routes."""

    def __init__(self):
        super().__init__()
        self.router, self.scales = torch.randn(6, 32), torch.rand(6, 1)
        self.matrices = [torch.randn(6, *shape) / 4 for shape in ((48, 32), (48, 32), (32, 48))]

    def routing(self, x):
        scores = self.router @ x.T
        chosen, indices = scores.topk(2, 0)
        return torch.zeros_like(scores).scatter_(0, indices, chosen.softmax(0)) * self.scales

    def forward(self, x):
        return torch.ops.rbln_custom_ops.custom_moe_glu(x, *self.matrices, self.routing(x), "gelu")


def test_experts_follow_scaled_routing_weights_and_refuse_others(rebel):  # noqa: F811
    module, x = Routed(), torch.randn(5, 32)
    gate, up, down = (each.mT for each in module.matrices)
    results = (torch.nn.functional.gelu(x @ gate, approximate="tanh") * (x @ up)) @ down
    actual = rebel.Runtime(rebel.compile_from_torch(module, example_inputs=[x]))(x)
    np.testing.assert_allclose(actual, (results * module.routing(x)[..., None]).sum(0), atol=1e-4)
    module.routing = lambda x: module.router @ x.T
    with pytest.raises(tilecast.UnsupportedError, match="scattered into zeros"):
        rebel.compile_from_torch(module, example_inputs=[x])


class Clipped(Routed):
    """As gpt-oss's experts are by default: in MXFP4, and otherwise in bfloat16."""

    def __init__(self):
        super().__init__()
        self.router, self.scales = self.router.bfloat16(), self.scales.bfloat16()
        self.blocks = torch.randint(256, (6, 32, 16), dtype=torch.uint8)
        self.exponents = torch.randint(123, 125, (6, 32, 1), dtype=torch.uint8)
        self.bias = torch.randn(6, 32).bfloat16()

    def forward(self, x):
        numbers = [torch.tensor(each, dtype=x.dtype) for each in (1.5, 2)]
        matrices = [self.blocks, self.exponents, self.bias] * 3
        return torch.ops.rbln_custom_ops.custom_moe_glu_mxfp4(x, *matrices, self.routing(x), *numbers)


def test_mxfp4_experts_take_bfloat16(rebel):  # noqa: F811
    module, x = Clipped(), torch.randn(1, 32).bfloat16()
    weights = convert_moe_packed_tensors(module.blocks[:, :, None], module.exponents, dtype=torch.float32)
    inner = x.float() @ weights + module.bias[:, None]
    gate = inner.clamp(max=2)
    results = (gate * (1.5 * gate).sigmoid() * (inner.clamp(-2, 2) + 1)) @ weights + module.bias[:, None]
    expected = (results * module.routing(x)[..., None]).sum(0)
    actual = rebel.Runtime(rebel.compile_from_torch(module, example_inputs=[x]), tensor_type="pt")(x)
    assert actual.dtype == torch.bfloat16
    np.testing.assert_allclose(actual.float(), expected, atol=0.02 * expected.abs().max().item())


class Quantised(torch.nn.Module):
    def __init__(self, codes):
        super().__init__()
        self.codes, self.scales, self.bias = codes, torch.rand(len(codes), 1) / 100, torch.randn(len(codes))

    def forward(self, x):
        return torch.ops.rbln_custom_ops.linear(x, self.codes.float() * self.scales, self.bias)


@pytest.mark.parametrize(("dtype", "bound"), [(torch.int8, 128), (torch.int8, 8), (torch.float8_e4m3fn, 128)])
def test_a_quantised_layers_weights_take_a_byte_whatever_their_values(rebel, monkeypatch, dtype, bound):  # noqa: F811
    monkeypatch.delenv("TILECAST_NPU_PRECISION")
    module, x = Quantised(torch.randint(-bound, bound, (1024, 1024)).to(dtype)), torch.randn(1, 1024)
    runtime, expected = rebel.Runtime(rebel.compile_from_torch(module, None, [x], npu="RBLN-CR03")), module(x)
    with tilecast.record() as timing:
        np.testing.assert_allclose(runtime(x), expected, atol=0.02 * expected.abs().max().item())
    assert 1 <= timing.summary()["dram_bytes"] / (1024 * 1024) < 1.3


class Positions(torch.nn.Module):
    def __init__(self, order):
        super().__init__()
        self.order, self.table = order, torch.randn(50, 16)

    def forward(self, places):
        return torch.cat([self.table[:40][places[at : at + 1]].unsqueeze(1) for at in self.order])


def test_positions_that_are_looked_up_in_turn_take_one_gather(rebel):  # noqa: F811
    places, commands = torch.randint(40, (8, 2)), []
    for module in (Positions(range(8)), Positions([1, 0, *range(2, 8)])):
        runtime = rebel.Runtime(rebel.compile_from_torch(module, example_inputs=[places]))
        with tilecast.record() as timing:
            np.testing.assert_array_equal(runtime(places), module(places))
        commands.append(len(timing.commands()))
    assert 2 * commands[0] < commands[1]


def test_a_cache_update_writes_in_place_and_needs_a_static_tensor_of_fixed_size(rebel):  # noqa: F811
    cache, part, context = torch.ones(2, 4, 8), torch.randn(2, 2, 8), rebel.CompileContext()
    context.mark_static_address(cache, "cache")
    update = Calling("rbln_cache_update", ["cache", "state", "position"], axis=torch.tensor(1))
    examples = [cache, part, torch.tensor(1)]
    writer = rebel.compile_from_torch(update, example_inputs=examples, compile_context=context)
    reader = rebel.compile_from_torch(torch.nn.Tanh(), example_inputs=[cache], compile_context=context)
    with pytest.raises(tilecast.UnsupportedError, match="'cache' cannot be resized"):
        reader.exp_multiply_buffer_size({"cache": 2})
    write, read = rebel.Runtime(writer), rebel.Runtime(reader)
    assert write(*examples[1:]) == []
    np.testing.assert_allclose(read(), cache.slice_scatter(part, 1, 1, 3).tanh(), atol=1e-5)
    with pytest.raises(tilecast.UnsupportedError, match="mark_static_address"):
        rebel.compile_from_torch(update, example_inputs=examples)
