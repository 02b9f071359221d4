"""Saving, editing and replaying what the searches decided."""

import json
import re

import numpy as np
import pytest

import tilecast
from command_line import run_tilecast
from onnx_text import parse
from reference import SMALL_SRAM
from small_models import cnn, convolution, encoder, matmul, seeded_inputs

TINY_SRAM = {"shared_memory.size_kib": 32, "engine.scratchpad_kib": 32}
BRANCH = parse("""
    g (float[8, 64] x, bool c) => (float[8, 64] y) {
        y = If(c) <then_branch = a () => (float[8, 64] t) { t = Tanh(x) },
                   else_branch = b () => (float[8, 64] e) { e = Exp(x) }>
    }""")


def file_of(executable, folder):
    executable.save(folder / "model.tcast")
    return (folder / "model.tcast").read_bytes()


def plan_of(executable, folder):
    executable.save_decisions(folder / "plan.json")
    return json.loads((folder / "plan.json").read_text())


def written(plan, folder):
    (folder / "edited.json").write_text(json.dumps(plan), encoding="utf-8-sig", newline="\r\n")
    return folder / "edited.json"


def only(op, search, answer):
    return {"format": 1, "graphs": {"main": {"ops": {op: {search: [answer]}}}}}


@pytest.mark.parametrize(
    ("model", "chip", "overrides", "devices"),
    [
        (cnn(), "atom", None, 1),
        (cnn(2, 96), "atom", TINY_SRAM, 3),
        (cnn(4, 128), "rebel100", SMALL_SRAM, 1),
        (encoder(), "rebel100", {"dram.gb_per_s": 4}, 2),
        (BRANCH, "atom", None, 1),
        ({"a": matmul(), "b": convolution(12, 8, 8)}, "atom", None, 2),
    ],
)
def test_unedited_decisions_give_the_same_executable(tmp_path, model, chip, overrides, devices):
    target = tilecast.target(chip, overrides)
    searched = tilecast.compile(model, target, devices=devices)
    plan = plan_of(searched, tmp_path)
    replayed = tilecast.compile(model, target, devices=devices, decisions=written(plan, tmp_path))
    assert file_of(replayed, tmp_path) == file_of(searched, tmp_path)
    assert plan_of(replayed, tmp_path) == plan


def test_decisions_made_for_another_chip_are_followed(tmp_path):
    model, slow = encoder(), tilecast.target("rebel100", {"dram.gb_per_s": 4})
    plan = plan_of(tilecast.compile(model, slow), tmp_path)
    assert plan_of(tilecast.compile(model, "rebel100"), tmp_path) != plan
    assert plan_of(tilecast.compile(model, "rebel100", decisions=written(plan, tmp_path)), tmp_path) == plan


def test_each_search_can_be_overruled_alone(tmp_path):
    def engine_commands(chip, search, **fields):
        path = written(only("product", search, {"of": [8, 24, 48], **fields}), tmp_path)
        return tilecast.profile(tilecast.compile(matmul(), chip, decisions=path)).summary()["commands"]

    assert engine_commands("rebel100", "sharding", part=[8, 24, 48])["Neural Engine Clusters"] == 1
    assert engine_commands("rebel100", "sharding", part=[2, 24, 48])["Neural Engine Clusters"] == 4
    assert engine_commands("atom", "pieces", part=[4, 24, 16])["Neural Engine Clusters"] == 6


@pytest.mark.parametrize(
    ("search", "answer", "error", "reason"),
    [
        ("tiling", {"tile": [0, 1, 1]}, tilecast.InputError, "'tile' is"),
        ("tiling", {"tile": [1, 1]}, tilecast.InputError, "'tile' is"),
        ("tiling", {"tile": "large"}, tilecast.InputError, "must be a list"),
        ("tiling", {"tile": [-1, 1, 1]}, tilecast.InputError, "whole number"),
        ("tiling", {"tiles": [1, 1, 1]}, tilecast.InputError, "has no 'tiles'"),
        ("tiling", {"of": [1, 2, 3]}, tilecast.InputError, "no part of the op has those extents"),
        ("tiling", {"share": [1, 512, 512], "tile": [1, 1, 1]}, tilecast.CapacityError, "take 512 engines"),
        ("tiling", {"share": [512, 512, 512], "tile": [512, 512, 512]}, tilecast.CapacityError, "workspace"),
        ("pieces", {"order": [2, 1, 0]}, tilecast.InputError, "'order' is"),
        ("group", {"ops": 2}, tilecast.CapacityError, "cannot run as a group"),
        ("sharding", {"copies": 2}, tilecast.InputError, r"choices .* are \[512, 512, 512\] x 1"),
    ],
)
def test_a_bad_edit_is_refused_by_its_op(tmp_path, search, answer, error, reason):
    path = written(only("product", search, {"of": [512, 512, 512], **answer}), tmp_path)
    with pytest.raises(error, match=f"op 'product'.*{reason}"):
        tilecast.compile(matmul(512, 512, 512), decisions=path)


def test_files_that_are_not_this_models_decisions(tmp_path):
    other = written(plan_of(tilecast.compile(matmul(name="other")), tmp_path), tmp_path)
    with pytest.raises(tilecast.InputError, match=r"op 'other'.*no such op"):
        tilecast.compile(matmul(), decisions=other)
    with pytest.raises(tilecast.FileError, match="not a file of decisions"):
        tilecast.compile(matmul(), decisions=written({"format": 2}, tmp_path))
    tilecast.compile(matmul()).save(tmp_path / "model.tcast")
    with pytest.raises(tilecast.InputError, match="compile the model again"):
        tilecast.load(tmp_path / "model.tcast").save_decisions(tmp_path / "plan.json")


@pytest.mark.parametrize(("model", "chip"), [(cnn(2, 64), "atom"), (encoder(), "rebel100")], ids=["cnn", "encoder"])
def test_any_edit_is_refused_by_name_or_keeps_the_values(tmp_path, model, chip):
    target = tilecast.target(chip, {"shared_memory.size_kib": 128, "engine.scratchpad_kib": 64, "dram.gb_per_s": 8})
    searched = tilecast.compile(model, target, precision="f32")
    inputs = seeded_inputs(searched, 0)
    expected = tilecast.Runtime(searched).run(inputs)
    random, followed = np.random.default_rng(0), 0
    for _ in range(60):
        plan = plan_of(searched, tmp_path)
        ops = plan["graphs"]["main"]["ops"].values()
        fields = [(a, key) for op in ops for each in op.values() for a in each for key in a if a[key] and key != "of"]
        answer, key = fields[random.integers(len(fields))]
        numbers = np.array(answer[key])
        numbers.flat[random.integers(numbers.size)] = random.choice([1, 2, 3, numbers.max() // 2, numbers.max() + 1])
        answer[key] = numbers.tolist()
        try:
            edited = tilecast.compile(model, target, precision="f32", decisions=written(plan, tmp_path))
        except (tilecast.InputError, tilecast.CapacityError) as error:
            assert re.search("op '.+'", str(error))  # noqa: PT017
            continue
        followed += 1
        tilecast.verify(edited)
        for result, wanted in zip(tilecast.Runtime(edited, shuffle_seed=1).run(inputs), expected, strict=True):
            np.testing.assert_allclose(result, wanted, rtol=1e-4, atol=1e-4)
    assert 10 < followed < 60


def test_the_command_line(tmp_path):
    (tmp_path / "model.onnx").write_bytes(cnn().SerializeToString())
    run_tilecast("compile", "model.onnx", "-o", "a.tcast", "--save-decisions", "plan.json", cwd=tmp_path)
    run_tilecast("compile", "model.onnx", "-o", "b.tcast", "--decisions", "plan.json", cwd=tmp_path)
    assert (tmp_path / "a.tcast").read_bytes() == (tmp_path / "b.tcast").read_bytes()
