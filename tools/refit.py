"""Fits built-in chips again, and rewrites their target files, the stacks' files and docs/calibration.md.

    python tools/refit.py atom rebel100

It starts from the files as they are. Build afterwards, since the library embeds them.
"""

import re
import sys
from pathlib import Path

import tilecast
from tilecast._fit import files, measurements, page, search
from tilecast._fit.workloads import STACK_PREFIX

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs" / "calibration.md"


def rewrite_target(path: Path, found: search.Fit) -> None:
    text = path.read_text()
    for key, value in found.trial.of_target.items():
        text = files.with_marked(text, key, value, found.source_of(key))
    fitted = files.fitted_target(found)
    for pattern in (r"^checksum = [^\n]*", r"^\[validation\]\n(?:\w[^\n]*\n)*"):
        text = re.sub(pattern, re.findall(pattern, fitted, re.MULTILINE)[0], text, flags=re.MULTILINE)
    path.write_text(text)


def rewrite_stack(path: Path, chip: str, found: search.Fit) -> None:
    text = path.read_text()
    for key, value in found.trial.of_stack.items():
        if f"\n{key.partition('.')[2]} = " not in text.partition(f"[{key.partition('.')[0]}]")[2]:
            continue  # as the times of a scheduler, in a stack that has none
        section = f"chips.{chip}." if f"[chips.{chip}.{key.partition('.')[0]}]" in text else ""
        text = files.with_marked(text, section + key, value, found.source_of(STACK_PREFIX + key))
    path.write_text(text)


def refit(chip: str) -> None:
    path = ROOT / "targets" / f"{chip}.toml"
    published = measurements.read_measurements(measurements.published_for(chip))
    stacks = {each.fields["stack"] for each in published.points if "stack" in each.fields}
    found = search.fit(published, tilecast.target(path), print)
    results = search.compare(published, found.trial)
    rewrite_target(path, found)
    for name in stacks:
        rewrite_stack(ROOT / "stacks" / f"{name}.toml", chip, found)
    parts = ["\n".join(page.verdict(results, found)), page.markdown(*page.fitted_values(found))]
    tables = "\n\n".join([*parts, page.markdown(*page.comparison(results, found))])
    print(tables)
    pattern = rf"(?s)(?<=<!-- {chip} -->\n).*?(?=\n<!-- end -->)"
    PAGE.write_text(re.sub(pattern, lambda _old: f"\n{tables}\n", PAGE.read_text()))


if __name__ == "__main__":
    for each in sys.argv[1:]:
        refit(each)
