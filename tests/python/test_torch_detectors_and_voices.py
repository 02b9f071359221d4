"""Detectors and voices, whole and in the default precision."""

import json
import re
import wave
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from huggingface_hub import hf_hub_download
from torch.utils.flop_counter import FlopCounterMode

import detectors
import tilecast
from command_line import run_python
from reference import reference_outputs
from tilecast._demo.data import relative_error
from tilecast._frontends.torch.backend import backend

pytestmark = [pytest.mark.models, pytest.mark.filterwarnings("ignore")]
EXAMPLES = Path(__file__).parents[2] / "examples"
PIPER = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def assert_detects(detect, model, seeds):
    """Rounding may swap a box at the edge of the best few for the next."""
    for seed in seeds:
        found = detect(detectors.image(seed))
        (expected,), (other,) = (model([detectors.image(each)]) for each in (seed, seed + 1))
        assert len(found["boxes"]) == len(expected["boxes"])
        assert detectors.share_found(found, expected) > 0.85 > 0.2 > detectors.share_found(found, other)


@pytest.mark.parametrize("name", detectors.NAMES)
def test_a_detector_from_onnx(name, tmp_path):
    model, path = detectors.seeded(name), tmp_path / "detector.onnx"
    names = list(model([detectors.image(0)])[0])
    torch.onnx.export(model, ([detectors.image(0)],), path, dynamo=False, opset_version=17)
    executable = tilecast.compile(path)
    tilecast.verify(executable)
    runtime = tilecast.Runtime(executable)
    assert_detects(lambda image: dict(zip(names, runtime.run(image), strict=True)), model, (1, 2))


@pytest.mark.parametrize("name", detectors.NAMES)
def test_a_detector_under_torch_compile(name):
    model = detectors.seeded(name)
    compiled = torch.compile(model, backend=backend)
    with tilecast.record() as profile:
        assert_detects(lambda image: compiled([image])[0], model, (1,))
    with FlopCounterMode(display=False) as eager:
        model([detectors.image(1)])
    assert profile.summary()["macs"] * profile.summary()["calls"] > 0.99 * eager.get_total_flops() / 2
    torch.compiler.reset()


def spectrogram(samples):
    return torch.stft(torch.as_tensor(samples).flatten(), 512, window=torch.hann_window(512), return_complex=True).abs()


def test_piper():
    path = Path(hf_hub_download("rhasspy/piper-voices", PIPER))
    ids = np.array([[1, 0, 20, 0, 59, 0, 24, 0, 120, 0, 27, 0, 100, 0, 2]])
    shapes = {"batch_size": 1, "phonemes": ids.size}
    with pytest.raises(tilecast.UnsupportedError, match="bounds=") as refusal:
        tilecast.compile(path, shapes=shapes)
    (name,) = json.loads(re.search(r"bounds=(\{.*?\})", str(refusal.value))[1])
    runtime = tilecast.Runtime(tilecast.compile(path, shapes=shapes, bounds={name: 256}))
    latencies = []
    for slowness in (1, 2.5):
        # Scales of 0 turn its noise off.
        inputs = {"input": ids, "input_lengths": np.array([ids.size]), "scales": np.float32([0, slowness, 0])}
        with runtime.profile() as profile:
            (samples,) = runtime.run(inputs)
        ((expected,),) = reference_outputs(path, inputs)
        assert samples.shape == expected.shape
        assert relative_error(samples, expected) < 0.1
        assert relative_error(spectrogram(samples).numpy(), spectrogram(expected).numpy()) < 0.03
        latencies.append(profile.summary()["latency_us"])
    assert latencies[0] < 0.8 * latencies[1]
    with pytest.raises(tilecast.RunError, match="bound of 256"):
        runtime.run(inputs | {"scales": np.float32([0, 9, 0])})


def test_kokoro():
    """Its vocoder reads the phases of a spectrum, of which many are those of rounding noise. So they are fixed."""
    model = onnx.load(hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"))
    (stft,) = (node for node in model.graph.node if node.op_type == "STFT")
    source, spectrum = stft.input[0], stft.output[0]
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, (source, spectrum)))
    inputs = {
        "input_ids": np.array([[0, 50, 83, 54, 156, 31, 0]]),
        "style": np.random.default_rng(0).normal(0, 0.1, (1, 256)).astype(np.float32),
        "speed": np.float32([1.5]),
    }
    ((expected, expected_source, expected_spectrum),) = reference_outputs(model, inputs)

    # The vocoder takes the reference's spectrum, cut to the length of the chip's own.
    stft.output[0] = "own"
    given = np.pad(expected_spectrum, [(0, 0), (0, 120 * 64 + 1 - expected_spectrum.shape[1]), (0, 0), (0, 0)])
    constants = {"given": given, "first": np.array([0]), "frames": np.array([1])}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in constants.items())
    after = list(model.graph.node).index(stft) + 1
    model.graph.node.insert(after, onnx.helper.make_node("Slice", ["given", "first", "count", "frames"], [spectrum]))
    model.graph.node.insert(after, onnx.helper.make_node("Shape", ["own"], ["count"], start=1, end=2))
    executable = tilecast.compile(model, shapes={"sequence_length": 7}, bounds={"/encoder/Range": 64})
    samples, own_source, _ = tilecast.Runtime(executable).run(inputs)
    assert samples.shape == expected.shape
    assert relative_error(samples, expected) < 0.03
    # The source's phase is a running sum of the pitch, and so drifts with the pitch's rounding.
    assert relative_error(spectrogram(own_source).numpy(), spectrogram(expected_source).numpy()) < 0.1


def test_the_example_speaks(tmp_path):
    result = run_python(EXAMPLES / "speak.py", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    seconds, milliseconds = map(float, re.findall(r"[\d.]+", result.stdout))
    with wave.open(str(tmp_path / "speech.wav")) as file:
        assert file.getnframes() / file.getframerate() == pytest.approx(seconds, abs=0.01)
        assert np.frombuffer(file.readframes(file.getnframes()), "<i2").std() > 500
    assert 0.5 < seconds < 3
    assert 0 < milliseconds < 20


def test_the_example_draws_its_boxes(tmp_path):
    result = run_python(EXAMPLES / "detect.py", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert re.fullmatch(r"5 boxes in \d+ us, simulated\n", result.stdout)
    assert (tmp_path / "boxes.png").stat().st_size > 10_000
