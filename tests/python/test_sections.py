"""A deep model is cut into sections that share one plan. Slow DRAM makes these small ones worth cutting."""

import json

import numpy as np
import pytest

import tilecast
from language_models import FAMILIES, reference_logits, seeded_prompts, seeded_weights, write_checkpoint, write_config
from onnx_text import parse
from reference import assert_matches, reference_outputs

SLOW = {"dram.gb_per_s": 0.01}
LAYERS = 20


def chain(activations):
    """Every layer also reads the input, and a value that the first one made."""
    random = np.random.default_rng(0)
    weights = {f"w{at}": random.normal(0, 0.1, (64, 64)).astype(np.float32) for at in range(len(activations))}
    lines = [
        f"[l{at}] p{at} = MatMul(h{at}, w{at}) \n q{at} = {name}(p{at}) \n h{at + 1} = Sum(q{at}, x, p0)"
        for at, name in enumerate(activations)
    ]
    body = "\n".join(["h0 = Neg(x)", *lines, f"y = Identity(h{len(activations)})"])
    return parse(f"g (float[4, 64] x) => (float[4, 64] y) {{ {body} }}", **weights)


def planned_blocks(executable, folder):
    executable.save_decisions(folder / "plan.json")
    return list(json.loads((folder / "plan.json").read_text())["graphs"])


@pytest.mark.parametrize(("chip", "devices"), [("atom", 1), ("rebel100", 2)])
@pytest.mark.parametrize(("odd_one", "planned"), [("Tanh", 3), ("Sigmoid", 4)])
def test_only_sections_that_do_the_same_share_a_plan(tmp_path, chip, devices, odd_one, planned):
    model, target = chain(["Tanh"] * 10 + [odd_one] + ["Tanh"] * 9), tilecast.target(chip, SLOW)
    executable = tilecast.compile(model, target, precision="f32", devices=devices)
    assert len(planned_blocks(executable, tmp_path)) == planned
    tilecast.verify(executable)
    x = np.random.default_rng(1).standard_normal((4, 64), np.float32)
    assert_matches(
        tilecast.Runtime(executable, shuffle_seed=1).run(x), *reference_outputs(model, {"x": x}, {"x": -x}), "f32"
    )
    summary = tilecast.profile(executable).summary()
    assert summary["macs"] == LAYERS * 4 * 64 * 64
    assert all(any(f"l{at}+" in layer["name"] for layer in summary["layers"]) for at in range(1, LAYERS))

    replayed = tilecast.compile(model, target, precision="f32", devices=devices, decisions=tmp_path / "plan.json")
    assert replayed.describe(full=True) == executable.describe(full=True)


def test_a_model_whose_layers_are_quick_stays_whole(tmp_path):
    assert planned_blocks(tilecast.compile(chain(["Tanh"] * LAYERS)), tmp_path) == ["main"]


@pytest.mark.parametrize(("family", "chip", "devices"), [("llama", "atom", 2), ("mistral", "rebel100", 1)])
def test_each_section_of_a_language_model_has_its_own_weights_and_cache(tmp_path, family, chip, devices):
    config = FAMILIES[family] | {"num_hidden_layers": LAYERS}
    options = {"batch": 2, "max_len": 48, "chunk": 8, "precision": "f32"}
    llm = tilecast.LLM(
        write_checkpoint(tmp_path, config),
        tilecast.target(chip, SLOW),
        devices,
        parallel={"tensor": devices},
        **options,
    )
    assert len(planned_blocks(llm.executable, tmp_path)) == 2 * 3
    tilecast.verify(llm.executable)
    prompts = seeded_prompts(19, 5)
    tokens, logits = llm.generate(prompts, 4, return_logits=True)
    for prompt, new, got in zip(prompts, tokens, logits, strict=True):
        wanted = reference_logits(config, seeded_weights(config), prompt + new[:-1])[-4:]
        np.testing.assert_allclose(got, wanted, rtol=0, atol=1e-4)
    assert llm.profile_step([40, 3]).summary()["assumptions"] == []


def test_sections_store_each_weight_once(tmp_path):
    config = write_config(tmp_path, FAMILIES["llama"] | {"num_hidden_layers": LAYERS, "intermediate_size": 2048})
    whole, cut = (
        tilecast.LLM(config, tilecast.target("atom", each), 2, parallel={"tensor": 2}).estimate()
        for each in (None, SLOW)
    )
    assert cut["memory"][0]["weights_bytes"] < 1.05 * whole["memory"][0]["weights_bytes"]
