"""The data of a comparison's page."""

from tilecast._analysis import wording
from tilecast._analysis.nodes import FIGURES
from tilecast._report.page import build_page
from tilecast._wording import Record, printable


def _row(record: Record, **more: object) -> Record:
    return {"name": printable(record["name"]), **{key: record[key] for key in FIGURES}, **more}


def diff_page(comparison: Record) -> str:
    before, after = comparison["before"], comparison["after"]
    models = " and ".join(dict.fromkeys(filter(None, (before["model"], after["model"]))))
    data = {
        "heading": printable(f"Comparison of {models or 'two profiles'}"),
        "sides": [printable(wording.side_text(side)) for side in (before, after)],
        "verdict": wording.verdict(comparison),
        "is_slower": comparison["latency_us"]["change"] > 0,
        "latency_us": comparison["latency_us"],
        "differences": list(map(printable, wording.difference_texts(comparison))),
        "totals": list(wording.total_rows(comparison)),
        "parts": list(wording.part_rows(comparison)),
        "has_energy": comparison["energy_j"]["change"] is not None,
        "matching": wording.matching_text(comparison),
        "shared_out_note": wording.SHARED_OUT_NOTE,
        "kinds": list(map(_row, comparison["kinds"])),
        "modules": [_row(module, depth=module["depth"]) for module in comparison["modules"]],
        "layers": [
            _row(
                layer,
                module=printable(layer["module"]),
                note=wording.layer_note(layer),
                is_shared_out=layer["is_shared_out"],
                sides=[list(map(printable, layer[key])) for key in ("layers_before", "layers_after")]
                if layer["status"] in ("regrouped", "renamed")
                else None,
            )
            for layer in comparison["layers"]
        ],
    }
    return build_page("Tilecast comparison", ["diff.html"], ["tables.js", "diff.js"], data)
