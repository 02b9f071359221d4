"""What users' scripts rely on. A release may add to tests/fixtures/public-surface.txt, but never change or remove."""

import dataclasses
import inspect
import io
import json
import pkgutil
import re
from contextlib import redirect_stdout
from pathlib import Path

import pytest
import typer

import tilecast
from language_models import FAMILIES, write_config
from small_models import matmul
from tilecast import _core, graph, onnx_backend
from tilecast._cli.commands import app
from tilecast.rbln.__main__ import app as rbln_app

PINNED = Path(__file__).parent.parent / "fixtures/public-surface.txt"
# These are keyed by what the model, the target and the traffic happen to have.
KEYED_BY_CHANCE = {"commands", "overrides", "host_reasons", "prefill_limits", "decode_limits"}
KEYED_BY_CHANCE |= {"failures", "time_split", "wait_split"}
REFUSED = "others", inspect.Parameter.VAR_KEYWORD


def public(names):
    return [name for name in names if not name.startswith("_")]


def parameters_of(function):
    """One that can be passed by position has its number. The stand-in for `rebel` takes `others` to refuse them."""
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    parameters = [each for each in parameters if each.name[0] != "_" and (each.name, each.kind) != REFUSED]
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


def named_surface():
    yield "targets", _core.builtin_targets()
    yield "stacks", [path.stem for path in (PINNED.parents[2] / "stacks").glob("*.toml")]
    for path in Path(tilecast.__file__).parent.rglob("*.py"):
        yield "variables", re.findall(r'"(TILECAST_[A-Z_]+)"', path.read_text())


def rebel_surface():
    from tilecast._rbln.package import _NAMES

    for module, values in _NAMES.items():
        yield module, [each.__name__ for each in values]
    for value in _NAMES["rebel"]:
        name = f"rebel.{value.__name__}"
        yield f"{name}()", parameters_of(value)
        for kind in getattr(value, "__mro__", ()):
            yield from class_surface(name, kind)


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
        for key in record.keys() - KEYED_BY_CHANCE:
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


def serving_surface(folder):
    config = write_config(folder, FAMILIES["llama"])
    requests = tilecast.traffic(num_prompts=2, random_input_len=4, random_output_len=2)
    run = tilecast.LLM(config, max_len=8).simulate(requests, goodput={"ttft": 1000, "tpot": 1000, "e2el": 1000})
    yield "a request", requests[0]._fields
    yield from key_surface("serving", run.summary())
    yield from key_surface("serving requests", run.requests)
    yield from key_surface("serving step", run.step(0))
    flags = "--request-rate=1 --num-prompts=2 --random-input-len=4 --random-output-len=2 --goodput=ttft:1000 --json"
    flags += " --tensor=1 --pipeline=1 --batch=1 --jobs=1"
    (folder / "small.toml").write_text(tilecast.target("atom", {"dram.size_gib": 1e-4}).to_toml())  # which is pruned
    paths = ["--target", f"atom,{folder / 'small.toml'}", "-o", str(folder / "plan.jsonl")]
    with redirect_stdout(io.StringIO()) as printed:
        app(["plan", str(config), *flags.split(), *paths], standalone_mode=False)
    plan = json.loads(printed.getvalue())
    assert plan["best"] == plan["candidates"][0]
    assert plan["best"]["summary"].keys() == run.summary().keys()
    yield "plan", plan
    yield from key_surface("plan.candidates", [each | {"summary": None} for each in plan["candidates"]])
    yield "plan.pruned", plan["pruned"][0]


def assert_pinned(surface, *, of_rebel=False):
    current = {(subject, word) for subject, words in surface for word in words}
    lines = (line.partition(": ") for line in PINNED.read_text().splitlines() if not line.startswith("#"))
    pinned = {(subject, word) for subject, _, words in lines for word in words.split()}
    pinned = {each for each in pinned if each[0].startswith("rebel") == of_rebel}
    assert pinned - current == set(), "users rely on these: bring them back"
    assert current - pinned == set(), f"make these private, or else add them to {PINNED.name} for good"


def test_the_public_surface_only_grows(tmp_path):
    results = [*result_surface(tmp_path), *serving_surface(tmp_path)]
    assert_pinned([*python_surface(), *named_surface(), *command_surface(), *results])


@pytest.mark.models
def test_the_surface_of_the_stand_in_for_rebel_only_grows():
    assert_pinned(rebel_surface(), of_rebel=True)
