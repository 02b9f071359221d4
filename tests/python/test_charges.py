"""Work that is easy to overlook has a price, and every wait is in the stream. All times are simulated."""

from pathlib import Path

import numpy as np

import tilecast
from onnx_text import parse, single_node
from small_models import cnn

FIXTURES = Path(__file__).parents[1] / "fixtures"


def summary_of(model, target="atom", **options):
    return tilecast.profile(tilecast.compile(model, target, **options)).summary()


def test_a_transposed_input_or_output_costs_the_host_time():
    def latency_us(body):
        return summary_of(parse(f"g (float[512, 512] x) => (float[512, 512] y) {{ {body} }}"))["latency_us"]

    plain = latency_us("y = Relu(x)")
    assert latency_us("t = Transpose(x) y = Relu(t)") > 1.1 * plain
    assert latency_us("t = Relu(x) y = Transpose(t)") > 1.1 * plain


def test_vector_work_is_slower_in_32_bits():
    model = single_node("Tanh", np.zeros((2048, 1024), np.float32))
    roomy = {"engine.port_gb_per_s": 1e5, "shared_memory.gb_per_s": 1e6, "dram.gb_per_s": 1e5}

    def latency_us(precision, target):
        return summary_of(model, tilecast.target(target, roomy), precision=precision, io="device")["latency_us"]

    assert 1.5 < latency_us("f32", "atom") / latency_us("f16", "atom") < 2.1
    earlier = FIXTURES / "target-format-1.toml"
    assert latency_us("f32", earlier) / latency_us("f16", earlier) < 1.1


def test_suppression_is_timed_by_the_boxes_that_it_saw():
    model = parse(
        """g (float[1, 3000, 4] boxes, float[1, 1, 3000] scores) => (int64[n, 3] y) {
            y = NonMaxSuppression(boxes, scores, most, overlap, least)
        }""",
        most=np.array([3000]),
        overlap=np.float32([0.5]),
        least=np.float32([0.5]),
    )
    executable = tilecast.compile(model)
    apart = np.arange(3000, dtype=np.float32)[None, :, None] + np.float32([0, 0, 1, 1])

    def latency_us(passing):
        runtime = tilecast.Runtime(executable)
        with runtime.profile() as profile:
            runtime.run(apart, np.float32(np.arange(3000) < passing)[None, None])
        assert profile.summary()["assumptions"] == []
        return profile.summary()["latency_us"]

    assumed = tilecast.profile(executable).summary()
    assert any("1,000 boxes" in each for each in assumed["assumptions"])
    assert 5 * latency_us(10) < assumed["latency_us"] < latency_us(3000) / 5
    assert abs(latency_us(1000) / assumed["latency_us"] - 1) < 0.01


def test_the_device_waits_for_the_inputs_in_the_stream():
    stored = tilecast.load(FIXTURES / "executables-format-1/network-dlf16.tcast")
    for executable in (tilecast.compile(cnn()), stored):
        commands = tilecast.profile(executable).commands()
        converted = min(each["start_us"] + each["duration_us"] for each in commands if each["kind"] == "Host")
        assert min(each["start_us"] for each in commands if each["kind"] != "Host") > converted
