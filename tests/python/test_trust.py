"""`rests_on` names the uncertain numbers that matter, and is right about how much."""

import pytest

import tilecast
from command_line import run_tilecast
from small_models import cnn, convolution, encoder, matmul_chain, save_matvec_chain


def summary_of(model, target="atom", **options):
    return tilecast.profile(tilecast.compile(model, target, **options)).summary()


@pytest.mark.parametrize("chip", ["atom", "rebel100"])
@pytest.mark.parametrize(
    "model", [cnn(8, 90, 64), encoder(4, 128, 8, 64), convolution(28, 512, 512), matmul_chain(8, 2048, 4)], ids=range(4)
)
def test_a_share_is_what_a_worse_value_adds(tmp_path, chip, model):
    executable = tilecast.compile(model, chip)
    executable.save_decisions(tmp_path / "plan.json")
    before = tilecast.profile(executable).summary()
    assert before["rests_on"]
    for each in before["rests_on"]:
        is_delay = each["key"].endswith(("_ns", "_us")) and "_per_" not in each["key"]
        factor = 1.1 if is_delay else 1 / 1.1
        worse = tilecast.target(chip, {each["key"]: type(each["value"])(each["value"] * factor)})
        after = summary_of(model, worse, decisions=tmp_path / "plan.json")
        assert (after["latency_us"] / before["latency_us"] - 1) / 0.1 == pytest.approx(each["share"], abs=0.1), each


def test_only_uncertain_numbers_are_listed(tmp_path):
    model = save_matvec_chain(tmp_path, 4096, 4)

    def listed(mark):
        (tmp_path / "chip.toml").write_text(f'base = "atom"\ndram.sustained = {{ value = 0.8, {mark} }}')
        rests_on = summary_of(model, tmp_path / "chip.toml")["rests_on"]
        return {each["key"]: each["provenance"] for each in rests_on if each["key"].startswith("dram")}

    assert listed('published = "a source"') == listed('fitted = "many points"') == {}
    assert listed('fitted = "weakly: one point"') == {"dram.sustained": "weakly fitted"}
    assert listed('assumed = ""') == {"dram.sustained": "assumed"}
    printed = " ".join(run_tilecast("profile", model, "--target", "chip.toml", cwd=tmp_path).split())
    assert "no validated error" in printed
    assert "dram.sustained = 0.8 is assumed. If it were 10% worse, the time would grow by about 9." in printed


def test_a_case_is_placed_among_the_measurements():
    validated = {"points": 20, "median_error": 0.04, "p90_error": 0.1}
    covered = {"shortest_us": 50, "longest_us": 500, "most_devices": 1, "precisions": "f16, int8", "stack": "any"}

    def outside(changes=(), **options):
        overrides = {f"validation.{key}": value for key, value in (validated | covered | dict(changes)).items()}
        validation = summary_of(cnn(), tilecast.target("atom", overrides), **{"precision": "f16"} | options)[
            "validation"
        ]
        assert validated.items() <= validation.items()
        return validation["outside"]

    assert outside() == []
    assert outside(precision="f32") == ["no call was in f32"]
    assert outside(devices=2) == ["no call had more than 1 device"]
    assert outside({"shortest_us": 400}) == ["calls took 400 to 500 us"]
    assert outside({"stack": "vllm-rbln"}) == ["every call was a language model's step under vllm-rbln"]
    assert summary_of(cnn(), tilecast.target("atom", {"validation.points": 20, "clusters": 4}))["validation"] is None
