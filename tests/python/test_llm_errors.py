"""Each mistake with a language model gets one clear message."""

import http.server
import threading

import numpy as np
import pytest

import tilecast
from command_line import run_python
from language_models import FAMILIES, seeded_weights, write_checkpoint, write_config

LLAMA = FAMILIES["llama"]


@pytest.fixture(scope="module")
def llm(tmp_path_factory):
    return tilecast.LLM(write_checkpoint(tmp_path_factory.mktemp("llm"), LLAMA), max_len=40)


def test_a_model_that_does_not_fit_is_told_how_many_devices_it_needs(tmp_path):
    config = write_config(tmp_path, LLAMA | {"hidden_size": 1024, "intermediate_size": 8192})
    target = tilecast.target("atom", {"dram.size_gib": 0.04})
    with pytest.raises(tilecast.CapacityError, match=r"does not fit.*devices=3"):
        tilecast.LLM(config, target, max_len=256)
    assert tilecast.LLM(config, target, 3, max_len=256).estimate()["device_bytes"] <= 0.04 * 2**30


@pytest.mark.parametrize(
    ("prompts", "options", "message"),
    [
        ([1] * 41, {"max_new_tokens": 1}, "41 tokens.*max_len=40"),
        ([[1], [1] * 30], {"max_new_tokens": 11}, "compile with max_len=41"),
        ([200], {}, "token id must be at most 199"),
        ([-1], {}, "token id must be at least 0"),
        ([1.5], {}, "whole number"),
        ([], {}, "no prompt"),
        ([[1], []], {}, "empty"),
        (None, {}, "a prompt is a string"),
        ("text", {}, "no tokenizer.json"),
        ("text", {"chat": True}, "no chat template"),
        ([1], {"chat": True}, "chat applies to text"),
        ([{"role": "user"}], {}, "a role and a content"),
        ([1], {"max_new_tokens": -1}, "max_new_tokens"),
        ([1], {"temperature": float("nan")}, "temperature"),
        ([1], {"top_p": 1.5}, "top_p"),
        ([1], {"top_k": 0}, "top_k"),
        ([1], {"stream": True}, "stream must be a function"),
    ],
)
def test_bad_arguments_to_generate(llm, prompts, options, message):
    with pytest.raises(tilecast.InputError, match=message):
        llm.generate(prompts, **options)


def test_an_estimate_beyond_max_len(llm):
    with pytest.raises(tilecast.InputError, match="max_len=40"):
        llm.estimate(30, 11)


def test_a_lone_config_cannot_generate(tmp_path):
    for source in (write_config(tmp_path, LLAMA), tmp_path):
        with pytest.raises(tilecast.InputError, match=r"no weights.*estimate"):
            tilecast.LLM(source, max_len=40).generate([1])


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"model_type": "unheard"}, tilecast.UnsupportedError, "unheard"),
        ({"architectures": ["LlamaForTokenClassification"]}, tilecast.UnsupportedError, "ForTokenClassification"),
        ({"hidden_act": "xielu"}, tilecast.UnsupportedError, "hidden_act = 'xielu'"),
        ({"rope_scaling": {"type": "mrope", "factor": 4}}, tilecast.UnsupportedError, "mrope"),
        ({"rope_scaling": None, "rope_parameters": {"rope_type": "dynamic"}}, tilecast.UnsupportedError, "dynamic"),
        ({"partial_rotary_factor": 0.5}, tilecast.UnsupportedError, "partial_rotary_factor"),
        ({"layer_types": ["linear_attention"] * 2}, tilecast.UnsupportedError, "linear_attention"),
        ({"model_type": None}, tilecast.ModelError, "neither model_type nor architectures"),
        ({"rope_scaling": {"type": "linear"}}, tilecast.ModelError, "lacks factor"),
        ({"hidden_size": "64"}, tilecast.ModelError, "hidden_size must be a whole number"),
        ({"num_hidden_layers": 10**9}, tilecast.ModelError, "num_hidden_layers"),
        ({"num_key_value_heads": 3}, tilecast.ModelError, "multiple of num_key_value_heads"),
        ({"head_dim": 7}, tilecast.ModelError, "even"),
    ],
)
def test_other_settings_are_refused_by_name(tmp_path, changes, error, message):
    with pytest.raises(error, match=message):
        tilecast.LLM(write_config(tmp_path, LLAMA | changes))


def test_a_missing_shard(tmp_path):
    (write_checkpoint(tmp_path, LLAMA, shards=3) / "model-00002-of-00003.safetensors").unlink()
    with pytest.raises(tilecast.FileError, match=r"model-00002-of-00003\.safetensors is missing"):
        tilecast.LLM(tmp_path)


@pytest.mark.parametrize("kept_bytes", [0, 5, 100, -1])
def test_a_file_cut_short(tmp_path, kept_bytes):
    path = write_checkpoint(tmp_path, LLAMA) / "model.safetensors"
    path.write_bytes(path.read_bytes()[:kept_bytes])
    with pytest.raises(tilecast.FileError, match="not a whole safetensors file"):
        tilecast.LLM(tmp_path)


@pytest.mark.parametrize(
    ("tensor", "message"),
    [(None, "no tensor 'model.norm.weight'"), (np.ones(63), r"is \[63\].*\[64\]"), (np.ones(64, np.int8), "as I8")],
)
def test_a_tensor_that_does_not_suit_the_config(tmp_path, tensor, message):
    weights = seeded_weights(LLAMA) | {"model.norm.weight": tensor}
    write_checkpoint(tmp_path, LLAMA, {name: each for name, each in weights.items() if each is not None})
    with pytest.raises(tilecast.Error, match=message):
        tilecast.LLM(tmp_path)


def test_sources_that_are_not_checkpoints(tmp_path):
    (tmp_path / "broken.json").write_text("{")
    (tmp_path / "saved.tcast").touch()
    (tmp_path / "model.safetensors").touch()
    messages = {
        tmp_path / "broken.json": "not valid JSON",
        tmp_path / "absent": "no file or folder",
        tmp_path: "no config.json",
        tmp_path / "saved.tcast": r"LLM\.load",
        tmp_path / "model.safetensors": "give a checkpoint's folder",
        tmp_path / ("long" * 100): "too long",
        "~no-such-user/model": "no file or folder",
    }
    for source, message in messages.items():
        with pytest.raises(tilecast.FileError, match=message):
            tilecast.LLM(source)


class RefusingHub(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_response(401)
        self.send_header("X-Error-Code", "GatedRepo" if "gated" in self.path else "RepoNotFound")
        self.send_header("Content-Length", "0")
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()

    def log_message(self, *_):
        pass


@pytest.mark.parametrize(("name", "message"), [("a/gated", "Accept its licence"), ("a/lama", "Check the spelling;")])
def test_a_gated_or_misspelt_name(tmp_path, monkeypatch, name, message):
    with http.server.HTTPServer(("127.0.0.1", 0), RefusingHub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{hub.server_port}")
        monkeypatch.setenv("HF_HOME", str(tmp_path))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("HF_TOKEN", raising=False)
        monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
        result = run_python("-m", "tilecast", "estimate", name, cwd=tmp_path)
        hub.shutdown()
    assert result.returncode != 0
    assert result.stderr.startswith(f"error: {name} is")
    assert message in result.stderr
    assert result.stderr.count("\n") == 1
