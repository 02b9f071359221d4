"""Checkpoints whose matrices are stored as narrow codes. docs/precision.md lists the formats."""
