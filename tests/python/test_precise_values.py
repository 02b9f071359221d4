"""Positions, coordinates and time steps keep their absolute precision, and the network around them does not pay."""

import re

import numpy as np
import pytest

import tilecast
from onnx_text import parse
from reference import reference_outputs
from tilecast._demo.data import relative_error

# With engines this slow, even a small model is spread over all the devices.
SPREAD = {"overrides": {"clock_ghz": 0.01, "chiplets": 2}, "devices": 3}
OPTIONS = {
    "dlf16": {},
    "f16": {"precision": "f16"},
    "bf16": {"precision": "bf16"},
    "devices": SPREAD,
    "host": {"host": "faster"},
    "int8 weights": {"weights": "int8"},
    "int4 weights": {"weights": "int4"},
    "int8": {"precision": "int8"},
    "fp8": {"precision": "fp8", "chip": "rebel100"},
}
with_each_option = pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)
POSITIONS = np.array([0, 1, 1025, 1101, 4099, 32769, 65537, 99999])
FREQUENCIES = (10000 ** -np.linspace(0, 1, 64)).astype(np.float32)


def floats(*shape, scale=1.0, seed=0):
    return (np.random.default_rng([seed, *shape]).standard_normal(shape) * scale).astype(np.float32)


def run_both(model, inputs, chip="atom", overrides=None, **options):
    if options.get("precision") in ("int8", "fp8"):
        options["calibration"] = [inputs]
    executable = tilecast.compile(model, tilecast.target(chip, overrides), **options)
    tilecast.verify(executable)
    return zip(tilecast.Runtime(executable).run(inputs), reference_outputs(model, inputs)[0], strict=True)


def assert_near(model, inputs, options, tolerance=0.005):
    """By default, to within bf16's rounding of a result up to 1."""
    for output, expected in run_both(model, inputs, **options):
        np.testing.assert_allclose(output, expected, rtol=0, atol=tolerance)


def summary_of(model, **options):
    return tilecast.profile(tilecast.compile(model, **options)).summary()


def precisions_of(model, **options):
    return [layer["precision"] for layer in summary_of(model, **options)["layers"] if layer["macs"]]


ROTARY = parse(
    """g (int64[8, 1] ids) => (float[8, 128] c, float[8, 128] s) {
        p = Cast<to = 1>(ids)  half = MatMul(p, rates)  a = Concat<axis = 1>(half, half)  c = Cos(a)  s = Sin(a) }""",
    rates=FREQUENCIES[None],
)


@with_each_option
def test_rotary_angles(options):
    assert_near(ROTARY, {"ids": POSITIONS[:, None]}, options)


def test_fp32_is_charged():
    assert precisions_of(ROTARY) == ["f32"]
    slow = tilecast.target("atom", {"engine.f32_rate": 0.01})
    assert summary_of(ROTARY, target=slow)["device_us"] > summary_of(ROTARY)["device_us"]


@with_each_option
def test_a_time_step_embedding(options):
    model = parse(
        """g (float[3, 1] t) => (float[3, 128] y) {
            a = Mul(t, rates)  s = Sin(a)  c = Cos(a)  y = Concat<axis = 1>(s, c) }""",
        rates=FREQUENCIES,
    )
    assert_near(model, {"t": np.float32([[999.3], [981.7], [20.01]])}, options)


@with_each_option
@pytest.mark.parametrize("coordinates", [3, 16])
def test_fourier_features(options, coordinates):
    model = parse(
        f"g (float[9, {coordinates}] x) => (float[9, 32] y) {{ a = MatMul(x, b)  p = Add(a, phases)  y = Cos(p) }}",
        b=floats(coordinates, 32, scale=100),
        phases=floats(32, scale=100),
    )
    assert_near(model, {"x": floats(9, coordinates)}, options)


def pixel_grid(height, width):
    return np.stack(np.meshgrid(np.linspace(-1, 1, width), np.linspace(-1, 1, height)), -1)[None].astype(np.float32)


@with_each_option
@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_no_flow_moves_no_pixel(options, mode):
    # The constant is too large to travel in a command.
    model = parse(
        f"""g (float[1, 1, 5, 1920] x, float[1, 5, 1920, 2] flow) => (float[1, 1, 5, 1920] y) {{
            grid = Add(base, flow)  y = GridSample<mode = "{mode}", align_corners = 1>(x, grid) }}""",
        opset=20,
        base=pixel_grid(5, 1920),
    )
    assert_near(model, {"x": floats(1, 1, 5, 1920), "flow": np.zeros((1, 5, 1920, 2), np.float32)}, options)


@with_each_option
def test_an_affine_grid(options):
    model = parse(
        """g (float[1, 1, 4, 900] x, float[1, 2, 3] theta) => (float[1, 1, 4, 900] y) {
            grid = AffineGrid(theta, size)  y = GridSample(x, grid) }""",
        opset=20,
        size=np.array([1, 1, 4, 900]),
    )
    theta = np.float32([[[0.9871, 0.0123, 0.0317], [-0.021, 0.93, 0.011]]])
    assert_near(model, {"x": floats(1, 1, 4, 900), "theta": theta}, options)


@with_each_option
def test_a_learned_flow_that_layers_read_too(options):
    model = parse(
        """g (float[1, 8, 4, 900] x) => (float[1, 8, 4, 900] y, float[1, 32, 4, 900] z) {
            flow = Conv(x, w)  moved = Add(flow, base)  z = Conv(moved, v)
            grid = Transpose<perm = [0, 2, 3, 1]>(moved)  y = GridSample<align_corners = 1>(x, grid) }""",
        opset=20,
        w=floats(2, 8, 1, 1, scale=1e-6),
        v=floats(32, 2, 1, 1),
        base=pixel_grid(4, 900).transpose(0, 3, 1, 2),
    )
    output, expected = next(run_both(model, {"x": floats(1, 8, 4, 900)}, **options))
    np.testing.assert_allclose(output, expected, rtol=0, atol=0.005)


@with_each_option
def test_regions(options):
    model = parse(
        """g (float[1, 1, 4, 2000] x, float[2, 4] boxes) => (float[2, 1, 2, 2] y) {
            regions = Mul(boxes, sizes)
            y = RoiAlign<output_height = 2, output_width = 2, sampling_ratio = 1>(x, regions, images) }""",
        sizes=np.float32([1999, 3, 1999, 3]),
        images=np.array([0, 0]),
    )
    boxes = np.float32([[0.9013, 0.1, 0.9031, 0.9], [0.7507, 0.2, 0.7529, 0.8]])
    assert_near(model, {"x": floats(1, 1, 4, 2000), "boxes": boxes}, options)


def detector():
    """Three layers, whose boxes are three pixels wide and far from the origin."""
    left = 3000 + 0.8 * np.arange(40)
    return parse(
        """g (float[1, 40, 16] x, float[1, 1, 40] scores) => (int64[?, 3] kept) {
            a = MatMul(x, u)  b = Relu(a)  c = MatMul(b, v)  d = Relu(c)  deltas = MatMul(d, w)
            boxes = Add(deltas, anchors)  kept = NonMaxSuppression(boxes, scores, most, overlap) }""",
        u=floats(16, 16, scale=0.25),
        v=floats(16, 16, scale=0.25, seed=1),
        w=floats(16, 4, scale=0.002),
        anchors=np.stack([left, left, left + 3, left + 3], -1).astype(np.float32),
        most=np.array([40]),
        overlap=np.float32([0.25]),
    )


@with_each_option
def test_decoded_boxes(options):
    assert_near(detector(), {"x": floats(1, 40, 16), "scores": floats(1, 1, 40)}, options, tolerance=0)


def test_a_detectors_layers_stay_narrow():
    assert precisions_of(detector()) == ["dlf16"] * 3
    assert precisions_of(detector(), precision="int8") == ["int8"] * 3


@with_each_option
@pytest.mark.parametrize(
    "step",
    [
        "y = Cast<to = 7>(a)",
        "f = Floor(a)  y = Cast<to = 6>(f)",
        "r = Round(a)  i = Cast<to = 7>(r)  y = Gather(table, i)",
        "r = Mod<fmod = 1>(a, seven)  y = Cast<to = 3>(r)",
        "y = Less(a, edge)",
        "d = Sub(a, edge)  y = Less(d, zero)",
        "v, y = TopK(a, three)",
    ],
)
def test_indices_and_tests(options, step):
    model = parse(
        f"g (float[6] x) => (y) {{ a = Mul(x, sizes)  {step} }}",
        sizes=np.float32([4999, 5001, 5003, 4997, 5002, 4998]),
        table=np.arange(6000),
        seven=np.float32(7),
        edge=np.float32(4501.5),
        zero=np.float32(0),
        three=np.array([3]),
    )
    assert_near(model, {"x": np.float32([0.90071, 0.90003, 0.89961, 0.90052, 0.90013, 0.90083])}, options, tolerance=0)


@with_each_option
@pytest.mark.parametrize(
    "work",
    [
        "y = Identity(p)",
        "y = Add(p, half)",
        "q = Transpose(p)  d = Sub(p, q)  y = Sign(d)",
        "q = Transpose(p)  y = MatMul(q, differences)",
        "y = Concat<axis = 0>(p, p)",
    ],
)
def test_numbers_cast_from_integers(options, work):
    model = parse(
        f"g (int64[8, 1] ids) => (y) {{ p = Cast<to = 1>(ids)  {work} }}",
        half=np.float32(0.5),
        differences=np.eye(8, dtype=np.float32) - np.eye(8, k=1, dtype=np.float32),
    )
    assert_near(model, {"ids": 99000 + np.arange(8)[:, None] * 3}, options, tolerance=0)


@pytest.mark.parametrize("options", [{}, SPREAD])
def test_attention_with_a_bias_by_position(options):
    model = parse(
        """g (float[2, 8, 16] x, int64[8] ids) => (float[2, 8, 16] y) {
            p = Cast<to = 1>(ids)  bias = Mul(p, slopes)  k = Transpose<perm = [0, 2, 1]>(x)
            s = MatMul(x, k)  b = Add(s, bias)  w = Softmax(b)  y = MatMul(w, x) }""",
        slopes=np.float32([0.7, 0.35]).reshape(2, 1, 1),
    )
    assert_near(model, {"x": floats(2, 8, 16, scale=0.3), "ids": 4000 + np.arange(8)}, options)


@pytest.mark.parametrize("options", [{}, SPREAD])
def test_a_clock_that_a_loop_carries_to_a_branch(options):
    model = parse(
        """g (float[2] start, bool go) => (float[2] y) {
            end = Loop(trips, , start) <body = b (int64 i, bool c, float[2] t) => (bool again, float[2] next) {
                again = Identity(c)  next = Add(t, tick) }>
            y = If(go) <then_branch = a () => (float[2] s) { s = Sin(end) },
                        else_branch = e () => (float[2] k) { k = Cos(end) }> }""",
        trips=np.array(20),
        tick=np.float32([0.37, 1.01]),
    )
    assert_near(model, {"start": np.float32([2000.1, 3000.7]), "go": np.array(True)}, options)


def chain(block, first="h0 = MatMul(x, w)", given="float[256, 64] x"):
    blocks = " ".join(block.format(i=i, j=i + 1) for i in range(4))
    return parse(
        f"g ({given}) => (y) {{ {first} {blocks} y = MatMul(h4, w) }}",
        w=floats(64, 64, scale=0.1),
        gain=np.float32(1.5),
        one=np.float32(1),
        low=np.float32(-10000),
    )


@pytest.mark.parametrize(
    "block",
    [
        "a{i} = Mul(h{i}, gain)  s{i} = STEP(a{i})  h{j} = MatMul(s{i}, w)",
        "s{i} = STEP(h{i})  a{i} = Add(h{i}, s{i})  m{i} = MatMul(a{i}, w)  h{j} = Add(h{i}, m{i})",
    ],
    ids=["siren", "snake"],
)
@pytest.mark.parametrize("step", ["Sin", "Round"])
def test_an_activation_function_does_not_widen_the_network(block, step):
    # Erf and Sin, and Abs and Round, take the vector unit equally long.
    like = {"Sin": "Erf", "Round": "Abs"}[step]
    first = "e = MatMul(x, w)  r = Relu(e)  h0 = MatMul(r, w)"
    model, plain = (chain(block.replace("STEP", each), first) for each in (step, like))
    assert set(precisions_of(model)) == {"dlf16"}
    assert summary_of(model)["device_us"] == summary_of(plain)["device_us"]


def test_pixels_and_masks_stay_narrow(tmp_path):
    block = "k{i} = Transpose(h{i})  s{i} = MatMul(h{i}, k{i})  b{i} = Add(s{i}, bias)  p{i} = Softmax(b{i})"
    first = "h0 = Cast<to = 1>(x)  m = Cast<to = 1>(mask)  gap = Sub(one, m)  bias = Mul(gap, low)"
    model = chain(block + "  h{j} = MatMul(p{i}, h{i})", first, "uint8[256, 64] x, int64[256, 256] mask")
    assert set(precisions_of(model)) == {"dlf16"}
    tilecast.compile(model, dump=tmp_path)
    assert set(re.findall(r": (\w+)\[.*\] on 0", (tmp_path / "1b-fuse.txt").read_text())) == {"dlf16"}


@pytest.mark.models
def test_a_llama_that_takes_its_positions():
    import torch
    import transformers

    class Logits(torch.nn.Module):
        def __init__(self):
            super().__init__()
            sizes = {
                "hidden_size": 64,
                "intermediate_size": 64,
                "num_hidden_layers": 1,
                "num_attention_heads": 2,
                "initializer_range": 0.2,
            }
            self.llama = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=99, **sizes))

        def forward(self, ids, positions):
            return self.llama(ids, torch.ones_like(ids), positions, use_cache=False).logits

    torch.manual_seed(0)
    module, ids = Logits().eval(), torch.randint(99, (1, 8))
    executable = tilecast.compile(module, example_inputs=(ids, torch.arange(8)[None]))
    for first in (1100, 100_000):
        positions = first + torch.arange(8)[None]
        (logits,) = tilecast.Runtime(executable).run(ids.numpy(), positions.numpy())
        assert relative_error(logits, module(ids, positions).detach().numpy()) < 0.01
