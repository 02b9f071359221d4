"""Small models give ONNX Runtime's values on every kind of system."""

import numpy as np
import pytest

import small_models
import tilecast
from onnx_text import parse
from reference import SHARDED_SYSTEMS, SMALL_SRAM, assert_matches, assert_same_bits, reference_outputs
from small_models import seeded_inputs
from tilecast._compile import NARROW_PRECISIONS, PRECISIONS, compile_without

MODELS = {
    "cnn": small_models.cnn,
    "wide cnn": lambda: small_models.cnn(batch=3, size=101, width=72),
    "encoder": small_models.encoder,
    "wide encoder": lambda: small_models.encoder(batch=1, tokens=203, heads=7, head_size=64),
}


@pytest.fixture(scope="module", params=MODELS)
def model(request):
    return MODELS[request.param]()


def check(model, executable):
    tilecast.verify(executable)
    inputs = seeded_inputs(executable, 1)
    outputs = tilecast.Runtime(executable).run(inputs)
    assert_matches(outputs, *reference_outputs(model, inputs, seeded_inputs(executable, 2)), executable.precision)
    assert_same_bits(tilecast.Runtime(executable, shuffle_seed=1).run(inputs), outputs)
    assert tilecast.profile(executable).summary()["host_ops"] == []


# The narrow ones need calibration data, and have tests of their own.
@pytest.mark.parametrize("precision", [each for each in PRECISIONS if each not in NARROW_PRECISIONS])
def test_each_precision(model, precision):
    check(model, tilecast.compile(model, precision=precision))


@pytest.mark.parametrize("precision", ["f32", "dlf16"])
def test_small_sram(model, precision):
    check(model, tilecast.compile(model, tilecast.target("atom", SMALL_SRAM), precision=precision))


@pytest.mark.parametrize("precision", ["f32", "dlf16"])
@pytest.mark.parametrize(("chip", "devices"), [*SHARDED_SYSTEMS, ("RBLN-CA25", 4), ("atom", 16)])
def test_chiplets_and_devices(model, chip, devices, precision):
    check(model, tilecast.compile(model, chip, devices=devices, precision=precision))


@pytest.mark.parametrize("optimisation", ["fusion", "unit_overlap", "grouping", "prefetch"])
def test_each_optimisation_turned_off(model, optimisation):
    check(model, compile_without([optimisation], model, precision="f32"))


@pytest.mark.parametrize("precision", ["f32", "dlf16"])
@pytest.mark.parametrize(
    "build",
    [lambda: small_models.matmul(701, 1500, 903), lambda: small_models.convolution(50, 250, 260)],
    ids=["matmul", "convolution"],
)
def test_an_op_whose_every_operand_exceeds_all_sram(build, precision):
    model = build()
    executable = tilecast.compile(model, tilecast.target("atom", SMALL_SRAM), precision=precision)
    shapes = [executable.inputs[0].shape, executable.outputs[0].shape, model.graph.initializer[0].dims]
    assert 2 * min(np.prod(shape) for shape in shapes) > (8 * 64 + 512) * 1024
    check(model, executable)


def test_bits_depend_on_neither_threads_nor_shuffle_seed(model):
    executable = tilecast.compile(model)
    inputs = seeded_inputs(executable, 1)
    expected = tilecast.Runtime(executable, threads=1).run(inputs)
    for threads, seed in [(2, None), (3, None), (1, 0), (2, 7), (2, 2**64 - 1)]:
        assert_same_bits(tilecast.Runtime(executable, threads, seed).run(inputs), expected)


@pytest.mark.parametrize("seed", range(8))
def test_large_products_keep_their_bits_however_threads_divide_them(seed):
    """A shuffled run makes every copy, and runs each engine by itself."""
    rng = np.random.default_rng(seed)
    rows, width, inner = (int(rng.choice(each)) for each in ([128, 200, 384], [384, 768], [1000, 1536, 3072]))
    net = small_models.Builder()
    x = net.input("x", (rows, width))
    hidden = net.op("Relu" if seed % 2 else "Tanh", net.linear(net.linear(x, width, width), width, inner))
    model = net.model(net.op("Add", x, net.linear(hidden, inner, width)))
    executable = tilecast.compile(model, precision="f32" if seed > 5 else "dlf16")
    check(model, executable)
    inputs = seeded_inputs(executable, 1)
    expected = tilecast.Runtime(executable, shuffle_seed=seed).run(inputs)
    for threads in (1, 2, 3, 7):
        assert_same_bits(tilecast.Runtime(executable, threads).run(inputs), expected)


@pytest.mark.parametrize(("size", "channels", "outputs"), [(56, 64, 64), (29, 128, 48), (14, 256, 256)])
def test_convolutions_after_a_relu_keep_their_bits_however_threads_divide_them(size, channels, outputs):
    net = small_models.Builder()
    hidden = net.op("Relu", net.conv(net.input("x", (1, 16, size, size)), 16, channels, 3))
    model = net.model(net.conv(net.op("Relu", net.conv(hidden, channels, channels, 1)), channels, outputs, 3))
    executable = tilecast.compile(model, precision="f32")
    check(model, executable)
    inputs = seeded_inputs(executable, 1)
    expected = tilecast.Runtime(executable, shuffle_seed=0).run(inputs)
    for threads in (1, 2, 3, 32):  # with more threads than engines, some are always free to take half of a product
        assert_same_bits(tilecast.Runtime(executable, threads).run(inputs), expected)


def test_compiling_is_deterministic(model, tmp_path):
    for name in "ab":
        tilecast.compile(model).save(tmp_path / name)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


def test_a_loaded_executable_is_the_one_that_was_saved(model, tmp_path):
    compiled = tilecast.compile(model, tilecast.target("rebel100", {"dram.gb_per_s": 500}), devices=2)
    compiled.save(tmp_path / "model.tcast")
    loaded = tilecast.load(tmp_path / "model.tcast")
    assert (loaded.inputs, loaded.outputs, loaded.devices) == (compiled.inputs, compiled.outputs, 2)
    assert loaded.target.settings == compiled.target.settings
    assert tilecast.profile(loaded).summary() == tilecast.profile(compiled).summary()
    inputs = seeded_inputs(loaded, 1)
    assert_same_bits(tilecast.Runtime(loaded).run(inputs), tilecast.Runtime(compiled).run(inputs))


def test_a_shard_that_reads_only_padding_beside_another_reader():
    rng = np.random.default_rng(0)
    model = parse(
        """g (float[3, 1000, 65] x) => (y, z) {
            padded = Pad(x, pads)  y = Conv(padded, w)  part = Slice(x, start, end)  z = MatMul(part, v) }""",
        pads=np.array([1, 0, 0, 1, 0, 0]),
        start=np.array([1]),
        end=np.array([2]),
        w=rng.standard_normal((64, 1000, 3), np.float32),
        v=rng.standard_normal((65, 128), np.float32),
    )
    inputs = [{"x": rng.standard_normal((3, 1000, 65), np.float32)} for _ in range(2)]
    executable = tilecast.compile(model, devices=5)
    tilecast.verify(executable)
    assert_matches(tilecast.Runtime(executable).run(inputs[0]), *reference_outputs(model, *inputs), "dlf16")


def test_an_op_that_reads_only_padding_before_another_reader():
    model = parse(
        """g (float[1, 8, 1] x) => (y, z) { y = Conv<pads = [1, 1], strides = [3]>(x, w, b)  z = Mul(x, x) }""",
        w=np.ones((4, 8, 1), np.float32),
        b=np.float32([1, 2, 3, 4]),
    )
    y, z = tilecast.Runtime(tilecast.compile(model, "rebel100")).run(np.full((1, 8, 1), 3, np.float32))
    assert (y.ravel().tolist(), z.ravel().tolist()) == ([1, 2, 3, 4], [9] * 8)
