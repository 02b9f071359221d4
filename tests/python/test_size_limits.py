"""What is too large is refused before it is planned."""

import re

import numpy as np
import pytest

import small_models
import tilecast
from language_models import LLAMA_8B, write_config
from onnx_text import parse


def refusal_of(model, target, folder, **options):
    """The message, and the stages that ended before it."""
    with pytest.raises(tilecast.CapacityError) as refusal:
        tilecast.compile(model, target, dump=folder, **options)
    return str(refusal.value), {path.stem for path in folder.glob("*.txt")}


def relu(*shape):
    return parse(f"g (float{list(shape)} x) => (y) {{ y = Relu(x) }}")


@pytest.mark.parametrize(
    "model",
    [
        relu(2**20, 2**19),
        parse(
            f"""g (float[{2**20}, 8] a, float[8, {2**19}] b, float[{2**19}, 8] c) => (y) {{
                outer = MatMul(a, b)  y = MatMul(outer, c) }}"""
        ),
    ],
    ids=["input", "activation"],
)
def test_a_tensor_that_no_system_holds(model, tmp_path):
    message, stages = refusal_of(model, "atom", tmp_path)
    assert re.search(r"does not fit DRAM.*Not even \d+ devices", message)
    assert max(stages) == "1b-fuse"


@pytest.mark.parametrize(("chip", "size_gib"), [("atom", 0.002), ("atom", 0.0031), ("rebel100", 0.001)])
@pytest.mark.parametrize("model", [small_models.matmul_chain(4, 1000, 6), relu(2000, 1000)], ids=["weights", "ports"])
def test_the_devices_advised_will_do(model, chip, size_gib, tmp_path):
    target = tilecast.target(chip, {"dram.size_gib": size_gib})
    message, stages = refusal_of(model, target, tmp_path)
    assert max(stages) == "1b-fuse"
    tilecast.compile(model, target, devices=int(re.search(r"devices=(\d+)", message)[1]))


def test_an_input_of_which_little_is_read_fits():
    model = parse(
        "g (float[4000, 1000] x) => (y) { row = Slice(x, start, end)  y = Relu(row) }",
        start=np.array([1]),
        end=np.array([2]),
    )
    assert tilecast.compile(model, tilecast.target("atom", {"dram.size_gib": 0.002})).outputs[0].shape == (1, 1000)


def test_too_many_commands(tmp_path):
    model = parse("g (float[16384, 16384] a, float[16384, 16384] b) => (y) { y = MatMul(a, b) }")
    message, _ = refusal_of(model, tilecast.target("atom", {"shared_memory.size_kib": 32}), tmp_path)
    assert "limit of 1048576 engine commands" in message


def test_caches_that_no_system_holds(tmp_path):
    with pytest.raises(tilecast.CapacityError, match=r"does not fit DRAM.*TiB.*Not even \d+ devices"):
        tilecast.LLM(write_config(tmp_path, LLAMA_8B), batch=256, max_len=131072)
