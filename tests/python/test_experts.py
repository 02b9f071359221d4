"""Top-k, the grouped matmul and mixtures of experts: values against NumPy, and what a step reads."""

import numpy as np
import pytest

import tilecast
from reference import SMALL_SRAM, assert_matches, assert_same_bits
from tilecast import _core
from tilecast._demo.data import relative_error
from tilecast._futures import raise_if_exiting
from tilecast._llm.experts import mix_experts, ranks, stack, top_k

SIGMOID = _core.Arithmetic.SIGMOID


def compiled(graph, chip="atom", overrides=None, precision="f32", devices=1, **options):
    target = _core.load_target(chip).with_overrides(overrides or {})
    return _core.compile(
        graph, target, precision, devices, None, _core.Optimisations(), host=_core.HostUse.NEVER, **options
    )


def run(executable, arrays, shuffle_seed=None):
    return _core.Runtime(executable, 1, shuffle_seed).run(0, arrays, raise_if_exiting)


def timed(executable, **routing):
    return _core.time_planned_calls(executable, [_core.PlannedCall(0, {}, **routing)]).summary()


class Mixture:
    """SwiGLU experts with biases, whose routing is given. Each expert's matrices lie apart, as in a checkpoint."""

    def __init__(self, tokens, experts=6, picks=2, hidden=48, width=32):
        self.tokens, self.experts, self.picks, self.hidden = tokens, experts, picks, hidden
        random = np.random.default_rng(0)
        shapes = [(width, hidden), (width, hidden), (hidden, width)]
        self.matrices = [
            [(random.normal(size=shape) * (1 + e) / shape[1]).astype(np.float32) for e in range(experts)]
            for shape in shapes
        ]
        self.biases = [random.normal(size=(experts, shape[0])).astype(np.float32) / 8 for shape in shapes]
        self.expert_elements = sum(rows * (columns + 1) for rows, columns in shapes)

    def graph(self, banks=1):
        builder = _core.GraphBuilder()
        x = builder.input("x", np.float32, [self.tokens, self.hidden])
        indices = builder.input("indices", np.int32, [self.tokens, self.picks])
        weights = builder.input("weights", np.float32, [self.tokens, self.picks])
        gate, up, down = (
            (stack([builder.constant(part) for part in parts]).transpose([0, 2, 1]), builder.constant(bias))
            for parts, bias in zip(self.matrices, self.biases, strict=True)
        )

        def expert(rows, linear):
            opened = linear(rows, *gate)
            return linear(opened * opened.apply(SIGMOID) * linear(rows, *up), *down)

        builder.output("y", mix_experts(x, indices, weights, self.experts, expert, banks=banks))
        return builder.finish()

    def inputs(self, seed, among=None):
        random = np.random.default_rng(seed)
        indices = [random.choice(among or self.experts, self.picks, replace=False) for _ in range(self.tokens)]
        return [
            random.normal(size=(self.tokens, self.hidden)).astype(np.float32),
            np.array(indices, np.int32),
            random.uniform(size=(self.tokens, self.picks)).astype(np.float32),
        ]

    def reference(self, inputs):
        x, indices, weights = inputs
        result = np.zeros_like(x)
        for (token, pick), e in np.ndenumerate(indices):
            gate, up = (self.matrices[at][e] @ x[token] + self.biases[at][e] for at in (0, 1))
            own = self.matrices[2][e] @ (gate / (1 + np.exp(-gate)) * up) + self.biases[2][e]
            result[token] += weights[token, pick] * own
        return [result]

    def check(self, executable, precision):
        executable.verify()
        # All experts; then so few that their groups are long and most pieces have nothing to do.
        for inputs in (self.inputs(1), self.inputs(2, among=[1, *range(self.experts - self.picks + 1, self.experts)])):
            outputs = run(executable, inputs)
            assert_matches(outputs, self.reference(inputs), self.reference(self.inputs(3)), precision)
            assert_same_bits(run(executable, inputs, shuffle_seed=1), outputs)


def test_top_k_puts_ties_first_and_nan_on_top():
    scores = np.random.default_rng(0).integers(-3, 4, (5, 2, 11)).astype(np.float32)
    scores[0, 0, [2, 7]], scores[1, 1], scores[2, 0] = np.nan, np.nan, -np.inf
    values = np.random.default_rng(1).normal(size=scores.shape).astype(np.float32)
    builder = _core.GraphBuilder()
    by, picked = (builder.input(name, np.float32, scores.shape) for name in ("by", "picked"))
    for at, result in enumerate([*top_k(picked, 4, by=by), ranks(by)]):
        builder.output(str(at), result)
    graph = builder.finish()

    order = np.argsort(-np.nan_to_num(scores, nan=np.inf), axis=-1, kind="stable")
    expected = [np.take_along_axis(values, order[..., :4], -1), order[..., :4], np.argsort(order, axis=-1)]
    for outputs in (graph.interpret([scores, values]), run(compiled(graph), [scores, values])):
        for output, right in zip(outputs, expected, strict=True):
            np.testing.assert_array_equal(output, right)


@pytest.mark.parametrize("tokens", [1, 7])
def test_the_interpreter_mixes_as_numpy_does(tokens):
    mixture = Mixture(tokens)
    inputs = mixture.inputs(1)
    outputs = mixture.graph().interpret(inputs)
    assert_matches(outputs, mixture.reference(inputs), mixture.reference(mixture.inputs(2)), "f32")


@pytest.mark.parametrize(("chip", "devices"), [("atom", 1), ("atom", 2), ("rebel100", 1), ("rebel100", 3)])
@pytest.mark.parametrize(("tokens", "precision"), [(1, "f32"), (5, "dlf16"), (70, "f32")])
def test_values(chip, devices, tokens, precision):
    mixture = Mixture(tokens)
    mixture.check(compiled(mixture.graph(), chip, precision=precision, devices=devices), precision)


@pytest.mark.parametrize(
    ("chip", "devices", "tokens", "overrides"),
    [("atom", 2, 1, None), ("atom", 6, 7, None), ("rebel100", 3, 40, None), ("atom", 2, 40, SMALL_SRAM)],
)
def test_values_with_whole_experts_on_each_device(chip, devices, tokens, overrides):
    mixture = Mixture(tokens)
    graph, inputs = mixture.graph(banks=devices), mixture.inputs(1)
    assert_matches(graph.interpret(inputs), mixture.reference(inputs), mixture.reference(mixture.inputs(2)), "f32")
    mixture.check(compiled(graph, chip, overrides, devices=devices, parallel=_core.Mesh(devices, 1, 1, True)), "f32")


@pytest.mark.parametrize(("chip", "devices"), [("atom", 1), ("atom", 3), ("rebel100", 1), ("rebel100", 2)])
@pytest.mark.parametrize("tokens", [2, 150])
def test_values_when_neither_an_expert_nor_the_rows_fit_sram(chip, devices, tokens):
    mixture = Mixture(tokens, experts=5, picks=3, hidden=300, width=420)
    mixture.check(compiled(mixture.graph(), chip, SMALL_SRAM, devices=devices), "f32")


@pytest.mark.parametrize(("weights", "least", "most"), [("int8", 1e-4, 0.02), ("fp8", 1e-3, 0.08), ("int4", 1e-2, 0.2)])
def test_narrow_weights(weights, least, most):
    mixture = Mixture(9, hidden=256, width=128)
    executable = compiled(mixture.graph(), "rebel100", weights=weights)
    executable.verify()
    inputs = mixture.inputs(1)
    assert least < relative_error(run(executable, inputs)[0], mixture.reference(inputs)[0]) < most
    assert timed(executable)["compulsory_bytes"] < 0.3 * timed(compiled(mixture.graph()))["compulsory_bytes"]


def test_calibrated_activations():
    mixture = Mixture(16)
    inputs = mixture.inputs(1)

    def calibrate(probe, observe):
        for at, output in enumerate(run(probe, inputs)):
            observe(at, output)

    executable = compiled(mixture.graph(), precision="int8", calibrate=calibrate)
    assert_matches(run(executable, inputs), mixture.reference(inputs), mixture.reference(mixture.inputs(2)), "int8")


@pytest.mark.parametrize(("chip", "overrides"), [("atom", {}), ("atom", SMALL_SRAM), ("rebel100", {})])
def test_a_profile_of_real_calls_reads_each_chosen_expert_once(chip, overrides):
    mixture = Mixture(12, experts=8, hidden=256, width=256)
    runtime = _core.Runtime(compiled(mixture.graph(), chip, overrides), 1, None)

    def summary(among):
        inputs = mixture.inputs(1, among)
        assert set(inputs[1].flat) == set(among)
        recording = _core.Recording(runtime)
        runtime.run(0, inputs, raise_if_exiting)
        recording.stop()
        return _core.time_recorded_calls(recording, 1).summary()

    few, many = summary([0, 7]), summary([1, 2, 3, 5, 6])
    for key in ("dram_bytes", "compulsory_bytes"):
        assert many[key] - few[key] == 3 * 4 * mixture.expert_elements
    assert few["compulsory_bytes"] == pytest.approx(2 * 4 * mixture.expert_elements, rel=0.02)
    assert few["macs"] == many["macs"] == 24 * (3 * 256 * 256 + 256)
    assert not few["assumptions"]


def without_weights(tokens, experts=128, picks=8, hidden=2048, width=768, layers=2):
    builder = _core.GraphBuilder()
    x = builder.input("x", np.float32, [tokens, hidden])
    for _ in range(layers):
        router, gate, up, down = (
            builder.raw_constant(np.float32, shape, None)
            for shape in ([hidden, experts], *2 * [[experts, hidden, width]], [experts, width, hidden])
        )

        def expert(rows, linear, gate=gate, up=up, down=down):
            return linear(linear(rows, gate).apply(SIGMOID) * linear(rows, up), down)

        weights, indices = top_k(x.matmul(router).softmax([-1]), picks)
        x = x + mix_experts(x, indices, weights, experts, expert)
    builder.output("y", x)
    return builder.finish()


def test_one_token_costs_what_its_experts_bytes_cost():
    summary = timed(compiled(without_weights(1), precision=None))
    routed_bytes = 2 * 8 * 3 * 2048 * 768 * 2
    assert routed_bytes < summary["compulsory_bytes"] <= summary["dram_bytes"] < 1.1 * routed_bytes
    assert summary["device_us"] < 1.3 * routed_bytes / (0.9 * 256e3)
    assert summary["host_ops"] == []


def test_drawn_routing_is_seeded_stated_and_the_same_on_every_chiplet():
    graph = without_weights(16, experts=64, picks=4, hidden=512, width=512)
    one, many = compiled(graph), compiled(graph, "rebel100", devices=2)
    uniform, skewed = timed(one), timed(one, routing_skew=2)
    assert uniform == timed(one) != timed(one, routing_seed=1)
    assert ["drawn uniformly with seed 0" in sentence for sentence in uniform["assumptions"]] == [True]
    assert ["skew 2" in sentence for sentence in skewed["assumptions"]] == [True]
    expected_experts = 64 * (1 - (1 - 4 / 64) ** 16)
    assert uniform["compulsory_bytes"] == pytest.approx(2 * expected_experts * 3 * 512 * 512 * 4, rel=0.1)
    assert skewed["compulsory_bytes"] < 0.6 * uniform["compulsory_bytes"]
    assert skewed["macs"] == uniform["macs"]
    assert timed(many)["compulsory_bytes"] == uniform["compulsory_bytes"]
    with pytest.raises(tilecast.InputError, match="skew"):
        timed(one, routing_skew=-1)


def test_a_saved_executable_keeps_its_routing(tmp_path):
    mixture = Mixture(5)
    executable = compiled(mixture.graph())
    executable.save(tmp_path / "experts.tcast")
    loaded = _core.load_executable(tmp_path / "experts.tcast")
    mixture.check(loaded, "f32")
    assert timed(loaded) == timed(executable)


@pytest.mark.parametrize("index", [-1, 6])
def test_an_expert_that_does_not_exist_traps(index):
    mixture = Mixture(3)
    inputs = mixture.inputs(1)
    inputs[1][1, 0] = index
    with pytest.raises(tilecast.RunError, match="out of range"):
        run(compiled(mixture.graph()), inputs)
    with pytest.raises(tilecast.RunError, match="out of range"):
        mixture.graph().interpret(inputs)


def test_a_stack_borrows_its_parts_in_any_layout():
    builder = _core.GraphBuilder()
    arrays = [np.zeros((4, 6), np.float32) for _ in range(3)]
    parts = [builder.constant(array).slice(1, 5, 3, -2) for array in arrays]
    whole, mixed = stack(parts), stack([parts[0], builder.constant(np.ones((4, 3), np.float32))])
    for at, array in enumerate(arrays):
        array[:] = np.arange(24).reshape(4, 6) + 100 * at
    expected = np.stack(arrays)[:, :, 5::-2]
    np.testing.assert_array_equal(whole.contents(), expected)
    np.testing.assert_array_equal(mixed.contents()[1], 1)
    builder.output("y", builder.input("x", np.float32, [3, 4, 3]) + whole)
    np.testing.assert_array_equal(run(compiled(builder.finish()), [np.ones((3, 4, 3), np.float32)])[0], expected + 1)


def test_refusals():
    builder = _core.GraphBuilder()
    x = builder.input("x", np.float32, [2, 4])
    weights, indices = top_k(x, 2)
    computed = builder.input("w", np.float32, [4, 4, 4])
    with pytest.raises(tilecast.ModelError, match="must be a constant"):
        mix_experts(x, indices, weights, 4, lambda rows, linear: linear(rows, computed))
    with pytest.raises(tilecast.ModelError, match="cannot choose 5 of 4"):
        top_k(x, 5)
    with pytest.raises(tilecast.ModelError, match="only constants"):
        stack([x])
