"""docs/ops.md says what the code does."""

import importlib
import runpy
from pathlib import Path

import pytest

TOOL = runpy.run_path(str(Path(__file__).parents[2] / "tools/op_table.py"))


@pytest.mark.parametrize("part", ["onnx_part", pytest.param("torch_part", marks=pytest.mark.models)])
def test_the_page_is_current(part):
    assert TOOL[part]() in TOOL["PAGE"].read_text(), "run tools/op_table.py"


@pytest.mark.models
def test_the_page_is_the_same_once_the_vendors_stand_in_has_added_its_ops():
    importlib.import_module("tilecast._rbln.importing")
    assert TOOL["torch_part"]() in TOOL["PAGE"].read_text()


@pytest.mark.models
def test_what_the_page_refuses_has_neither_a_translation_nor_a_decomposition():
    import torch

    from tilecast._frontends.torch.programs import decompositions
    from tilecast._frontends.torch.support import translation_of

    decomposed = decompositions()

    def works(name):
        packet = getattr(torch.ops.aten, name)
        overloads = [getattr(packet, each) for each in packet.overloads()]
        return any(translation_of(each) or each in decomposed for each in overloads if not each._schema.is_mutable)

    assert list(filter(works, [*TOOL["REFUSED_IN_PYTORCH"], "add", "logaddexp"])) == ["add", "logaddexp"]
