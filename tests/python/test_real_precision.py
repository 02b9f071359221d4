"""Low precision on real weights."""

import numpy as np
import pytest

import real_models
import tilecast
from reference import reference_outputs

pytestmark = pytest.mark.models

TEXT = (
    "The lighthouse stood on a rock two miles from the shore. Every evening the keeper climbed the stairs, cleaned the "
    "lens and lit the lamp, so that ships could find the harbour. In winter the supply boat came only once a month, "
    "and he kept a careful list of the oil, flour and coal that were left."
)


def cosine(a, b):
    return float(np.vdot(a, b) / np.linalg.norm(a) / np.linalg.norm(b))


def test_int8_resnet50_agrees_with_fp32_on_photographs_that_it_has_not_seen():
    from photographs import FOR_CALIBRATION, HELD_OUT, photograph

    model = real_models.resnet50()
    executable = model.compile("atom", precision="int8", calibration=map(photograph, FOR_CALIBRATION))
    assert len(tilecast.profile(executable).summary()["unquantised_ops"]) <= 2
    runtime, images = tilecast.Runtime(executable), [photograph(name) for name in HELD_OUT]
    expected = [outputs[0] for outputs in reference_outputs(model.path(), *images)]
    for number, image in enumerate(images):
        (logits,) = runtime.run(image)
        assert cosine(logits, expected[number]) >= 0.98
        # All logits share a large offset, so the cosine alone could not tell two photographs apart.
        assert np.argmax([cosine(logits - logits.mean(), each - each.mean()) for each in expected]) == number


def test_smollm2_with_int8_weights_picks_the_same_next_token():
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    tokens = Tokenizer.from_file(hf_hub_download(name, "tokenizer.json")).encode(TEXT).ids
    prefixes = [tokens[:end] for end in range(1, len(tokens) + 1)]
    exact, narrow = (
        tilecast.LLM(name, max_len=128, chunk=16, **options).generate(prefixes, 1)
        for options in ({"precision": "f32"}, {"weights": "int8"})
    )
    agreement = np.mean(np.array(exact) == np.array(narrow))
    print(f"{agreement:.1%} of {len(tokens)} positions")
    assert agreement >= 0.9


def test_smollm2_with_int4_weights_stays_near_fp32():
    assert tilecast.check("HuggingFaceTB/SmolLM2-135M-Instruct", weights="int4").kl < 0.17
