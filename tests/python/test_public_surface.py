"""What users' scripts rely on. A release may add to tests/fixtures/public-surface.txt, but never change or remove."""

import dataclasses
import inspect
import pkgutil
from pathlib import Path

import typer

import tilecast
from language_models import FAMILIES, write_config
from small_models import matmul
from tilecast import graph, onnx_backend
from tilecast._cli.commands import app
from tilecast.rbln.__main__ import app as rbln_app

PINNED = Path(__file__).parent.parent / "fixtures/public-surface.txt"


def public(names):
    return [name for name in names if not name.startswith("_")]


def parameters_of(function):
    """One that can be passed by position has its number."""
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    for position, each in enumerate(parameters):
        text = str(each.replace(annotation=each.empty))
        yield f"{position}:{text}" if each.kind == each.POSITIONAL_OR_KEYWORD else text


def class_surface(name, kind):
    fields = [field.name for field in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    yield name, fields + public(vars(kind))
    for member in public(vars(kind)):
        if callable(getattr(kind, member)):
            yield f"{name}.{member}()", parameters_of(getattr(kind, member))


def python_surface():
    modules = public(module.name for module in pkgutil.iter_modules(tilecast.__path__))
    yield "tilecast", {*tilecast.__all__, *public(vars(tilecast)), *modules}
    for name in public(tilecast.__all__):
        value = getattr(tilecast, name)
        if inspect.isfunction(value) or value in (tilecast.LLM, tilecast.Runtime):
            yield f"{name}()", parameters_of(value)
        if inspect.isclass(value) and issubclass(value, Exception):
            yield f"{name} bases", [base.__name__ for base in value.__bases__]
        elif inspect.isclass(value):
            yield from class_surface(name, value)
    yield "graph", graph.__all__
    for name in graph.__all__:
        yield from class_surface(f"graph.{name}", getattr(graph, name))
    yield "rbln", tilecast.rbln.__all__
    yield "rbln.install()", parameters_of(tilecast.rbln.install)
    yield "onnx_backend", onnx_backend.__all__
    for name in ("prepare", "run_node"):  # the others are onnx's own
        yield f"onnx_backend.{name}()", parameters_of(getattr(onnx_backend, name))


def command_surface():
    def words(command):
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        yield from (f"{position}:{each.metavar}" for position, each in enumerate(arguments))
        for each in command.params:
            if each not in arguments:
                default = "!" if each.required else f"={each.default}" if each.default else ""
                yield from (f"{flag}{'...' if each.multiple else ''}{default}" for flag in each.opts)

    yield "$ python -m tilecast.rbln", words(typer.main.get_command(rbln_app))
    root = typer.main.get_command(app)
    yield "$ tilecast", [*words(root), *root.commands]
    for name, command in root.commands.items():
        yield f"$ tilecast {name}", words(command)


def key_surface(name, value):
    """The keys of a dict, or of a list of dicts, and of those inside."""
    records = [each for each in (value if isinstance(value, list) else [value]) if isinstance(each, dict)]
    if any(records):
        yield name, [key.replace(" ", "_") for record in records for key in record]
    for record in records:
        # These are keyed by what the model and the target happen to have.
        for key in record.keys() - {"commands", "overrides", "host_reasons", "prefill_limits", "decode_limits"}:
            yield from key_surface(f"{name}.{key}", record[key])


def result_surface(folder):
    executable, checked = tilecast.compile(matmul(), weights="int8"), tilecast.check(matmul())
    yield from class_surface("a port", type(executable.inputs[0]))
    yield from class_surface("a setting", type(executable.target.settings["chiplets"]))
    yield from class_surface("a check", type(checked))
    yield from class_surface("a checked layer", type(checked.layers[0]))
    profile = tilecast.profile(executable)
    for name in ("summary", "commands", "findings"):
        yield from key_surface(name, getattr(profile, name)())
    yield from key_surface(
        "diff", tilecast.diff(tilecast.profile(tilecast.compile(matmul(name="a.b"))), profile).summary()
    )
    yield from key_surface("findings", tilecast.advise(matmul()).findings())
    yield from key_surface("estimate", tilecast.LLM(write_config(folder, FAMILIES["llama"]), max_len=8).estimate(2, 2))


def test_the_public_surface_only_grows(tmp_path):
    surface = [*python_surface(), *command_surface(), *result_surface(tmp_path)]
    current = {(subject, word) for subject, words in surface for word in words}
    lines = (line.partition(": ") for line in PINNED.read_text().splitlines() if not line.startswith("#"))
    pinned = {(subject, word) for subject, _, words in lines for word in words.split()}
    assert pinned - current == set(), "users rely on these: bring them back"
    assert current - pinned == set(), f"make these private, or else add them to {PINNED.name} for good"
