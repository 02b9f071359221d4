"""Executables that releases wrote must load, verify, run and be timed. Their files are never written again."""

import itertools
import json
from pathlib import Path

import numpy as np
import pytest

import tilecast
from tilecast._demo.data import TOLERANCES, relative_error

FIXTURES = Path(__file__).parents[1] / "fixtures"
FOLDERS = sorted(FIXTURES.glob("executables-format-*"))
MODELS = [path for folder in FOLDERS for path in sorted(folder.glob("*.tcast")) if path.stem != "llama"]
LIMITS = TOLERANCES | {"int4": 0.15}


def version_of(path):
    return int.from_bytes(path.read_bytes()[8:16], "little")


def test_every_format_so_far_is_kept(tmp_path):
    tilecast.load(MODELS[0]).save(tmp_path / "today.tcast")
    assert {version_of(path) for path in MODELS} == set(range(1, version_of(tmp_path / "today.tcast") + 1))


@pytest.mark.parametrize("path", MODELS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_stored_model_gives_the_outputs_of_onnx_runtime(path):
    executable, arrays = tilecast.load(path), np.load(path.with_suffix(".npz"))
    tilecast.verify(executable)
    runtime = tilecast.Runtime(executable, shuffle_seed=1)
    with runtime.profile() as profile:
        outputs = runtime.run({port.name: arrays[port.name] for port in executable.inputs})
    for port, output in zip(executable.outputs, outputs, strict=True):
        expected = arrays[port.name]
        assert (output.dtype, output.shape) == (expected.dtype, expected.shape)
        assert relative_error(output, expected) <= (LIMITS[path.stem.split("-")[-1]] if output.dtype.kind == "f" else 0)
    assert profile.summary()["latency_us"] > profile.summary()["device_us"] >= profile.summary()["bound_us"]


@pytest.mark.parametrize("folder", FOLDERS[1:], ids=lambda folder: folder.name)
def test_a_stored_model_keeps_its_name_its_modules_and_its_diagram(folder):
    (entry,) = tilecast.profile(tilecast.load(folder / "labelled-f32.tcast"))._timing().entries()
    assert entry["model"] == "chain"
    assert dict(entry["modules"]) == {f"product{at}": f"blocks.{at}" for at in range(40)}
    assert [node["name"] for node in entry["nodes"] if node["kind"] == "matmul"] == [f"product{at}" for at in range(40)]
    assert all(a["outputs"][0] in b["inputs"] for a, b in itertools.pairwise(entry["nodes"]))
    last = entry["tensors"][entry["nodes"][-1]["outputs"][0]]
    assert (last["name"], last["shape"]) == ("x40", [8, 16])
    assert {part["macs"] for join in entry["joins"] for part in join["parts"]} == {8 * 16 * 16}


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_a_stored_language_model_chats(folder):
    llm, expected = tilecast.LLM.load(folder / "llama.tcast"), np.load(folder / "llama.npz")
    tilecast.verify(llm.executable)
    text, logits = llm.generate("héllo", 5, chat=True, return_logits=True)
    assert text == json.loads(expected["text"].item())
    np.testing.assert_allclose(logits[0], expected["logits"], rtol=0, atol=1e-4)
    assert llm.estimate(8, 4)["ttft_ms"] > 0
