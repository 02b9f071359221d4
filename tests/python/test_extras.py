"""Whatever needs more than the base dependencies says how to add it."""

import shlex
import sys
from importlib import metadata

import onnx
import pytest

import tilecast
from command_line import run_without_extras
from language_models import FAMILIES, write_checkpoint
from small_models import matmul
from tilecast._extras import needs_extra


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = write_checkpoint(tmp_path_factory.mktemp("files"), FAMILIES["llama"])
    (folder / "tokenizer.json").write_text("{}")
    (folder / "chat_template.jinja").write_text("{{ messages }}")
    onnx.save(matmul(), folder / "model.onnx")
    return folder


@pytest.mark.parametrize(
    ("command", "extra"),
    [
        ("profile model.pt2", "torch"),
        ("sweep model.onnx --scheduler unused", "cluster"),
        ("estimate some/name", "llm"),
        ("serve . --timing-only", "serve"),
        ("generate . hi --max-len 80", "llm"),
        ("generate . hi --max-len 80 --chat", "llm"),
    ],
)
def test_a_missing_extra_is_named_with_its_command(folder, command, extra):
    result = run_without_extras(*command.split(), cwd=folder)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert result.stderr.startswith("error: ")
    assert f"tilecast[{extra}]" in result.stderr
    assert "pip install" in result.stderr


@pytest.mark.parametrize(
    "command",
    [
        "check model.onnx",
        "profile model.onnx --report report.html --trace trace.pb",
        "estimate . --max-len 256",
    ],
)
def test_what_needs_no_extra(folder, command):
    result = run_without_extras(*command.split(), cwd=folder)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize(
    ("requirements", "packages"),
    [
        (["numpy", 'a>=1,<2; extra == "llm"', "b[c] ; extra == 'llm'", 'd; extra == "torch"'], ["a>=1,<2", "b[c]"]),
        (None, [".[llm]"]),
    ],
)
def test_the_command_installs_into_this_python(monkeypatch, requirements, packages):
    monkeypatch.setattr(metadata, "requires", lambda _name: requirements)
    with pytest.raises(tilecast.UnsupportedError) as raised, needs_extra("llm", "this"):
        import no_such_package  # noqa: F401
    assert shlex.split(str(raised.value).partition("with: ")[2]) == [sys.executable, "-m", "pip", "install", *packages]
