"""The compiler's stages stand apart: each includes only the IRs and what lies below the compiler."""

import re
from pathlib import Path

COMPILER = Path(__file__).parents[2] / "src" / "compiler"
FOR_EVERY_STAGE = {"ir", "options.h", "stage_runner.h"}


def test_no_stage_includes_the_pipeline_or_another_stage():
    includes = [
        (path.relative_to(COMPILER), included)
        for path in COMPILER.glob("*/*")
        for included in re.findall(r'#include "compiler/([^/"]+)', path.read_text())
    ]
    assert len({path.parts[0] for path, _ in includes}) > 9
    assert [(str(path), name) for path, name in includes if name not in {path.parts[0], *FOR_EVERY_STAGE}] == []
