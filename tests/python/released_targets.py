"""The chips as release 0.1.0 described them. Goals for schedules use these, so that a new fit does not move them."""

from pathlib import Path

ATOM = Path(__file__).parents[1] / "fixtures" / "atom-0.1.0.toml"
REBEL100 = ATOM.with_name("rebel100-0.1.0.toml")
