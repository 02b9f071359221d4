"""The searches' decisions as JSON. docs/decisions.md describes the format."""

import json
import reprlib
from pathlib import Path
from typing import Any

from tilecast import _core
from tilecast._errors import FileError, InputError
from tilecast._files import read_json

_FORMAT = 1
_LARGEST = 1 << 48
_SCALARS = ("copies", "sum_copies", "ops")  # the compiler holds these as lists of one number
_SEARCHES = {search.name: search for search in _core.Search}


def _answer_text(answer: _core.Answer, *, is_last: bool) -> str:
    fields: dict[str, object] = {name: each[0] if name in _SCALARS else each for name, each in answer.fields.items()}
    return json.dumps({"of": answer.of} | fields | ({} if is_last else {"times": answer.times}))


def _block(brackets: str, lines: list[str]) -> str:
    return "\n  ".join([brackets[0], *",\n".join(lines).split("\n")]) + f"\n{brackets[1]}"


def _object(members: dict[str, str]) -> str:
    return _block("{}", [f"{json.dumps(name)}: {text}" for name, text in members.items()])


def decisions_text(decisions: _core.TakenDecisions) -> str:
    """One answer to a line, where `json.dumps` would give each number its own."""

    def answers_text(answers: list[_core.Answer]) -> str:
        last = {tuple(answer.of): at for at, answer in enumerate(answers)}
        lines = [_answer_text(answer, is_last=last[tuple(answer.of)] == at) for at, answer in enumerate(answers)]
        return f"[{lines[0]}]" if len(lines) == 1 else _block("[]", lines)

    def graph_text(graph: _core.GraphDecisions) -> str:
        ops = {op: _object({s.name: answers_text(each) for s, each in by.items()}) for op, by in graph.ops.items()}
        return _object({"sram_retries": str(graph.sram_retries), "ops": _object(ops)})

    graphs = {name: graph_text(graph) for name, graph in decisions.graphs().items()}
    return _object({"format": str(_FORMAT), "graphs": _object(graphs)}) + "\n"


def _members(value: Any, where: str, allowed: tuple[str, ...] | None = None) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise InputError(f"{where} must be a JSON object, not {reprlib.repr(value)}")
    for name in value:
        if name not in (allowed or value) or name.encode(errors="replace").decode() != name:
            raise InputError(f"{where} has the unknown key {name!r}" + (f"; its keys are {allowed}" if allowed else ""))
    return value


def _whole(value: Any, where: str, least: int = 0) -> int:
    if isinstance(value, bool) or not isinstance(value, int | float) or not least <= value <= _LARGEST or value % 1:
        raise InputError(f"{where} must be a whole number from {least} to {_LARGEST}, not {reprlib.repr(value)}")
    return int(value)


def _list(value: Any, where: str) -> list[Any]:
    if not isinstance(value, list):
        raise InputError(f"{where} must be a list, not {reprlib.repr(value)}")
    return value


def _answer(record: Any, where: str) -> _core.Answer:
    given = dict(_members(record, where))
    times = _whole(given.pop("times", 1), f"{where}: 'times'", 1)
    fields = {
        name: [
            _whole(n, f"{where}: {name!r}") for n in ([each] if name in _SCALARS else _list(each, f"{where}: {name!r}"))
        ]
        for name, each in given.items()
    }
    if "of" not in fields:
        raise InputError(f"{where} lacks 'of', the extents of the kernel that it is for")
    return _core.Answer(fields.pop("of"), fields, times)


def _graph(record: Any, where: str) -> _core.GraphDecisions:
    given = _members(record, where, ("sram_retries", "ops"))
    ops = {}
    for op, searches in _members(given.get("ops", {}), f"{where}: 'ops'").items():
        here = f"{where}, op {op!r}"
        ops[op] = {
            _SEARCHES[name]: [_answer(each, f"{here}, {name}") for each in _list(answers, f"{here}, {name}")]
            for name, answers in _members(searches, here, tuple(_SEARCHES)).items()
        }
    return _core.GraphDecisions(_whole(given.get("sram_retries", 0), f"{where}: 'sram_retries'"), ops)


def read_decisions(path: Path) -> dict[str, _core.GraphDecisions]:
    contents = read_json(path)
    if contents.get("format") != _FORMAT or "graphs" not in contents:
        raise FileError(
            f"{path} is not a file of decisions in format {_FORMAT}. Write one with save_decisions (--save-decisions), "
            "or upgrade Tilecast if a newer one wrote it"
        )
    graphs = _members(_members(contents, str(path), ("format", "graphs"))["graphs"], f"{path}: 'graphs'")
    return {name: _graph(graph, f"{path}, graph {name!r}") for name, graph in graphs.items()}
