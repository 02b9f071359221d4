"""Runs scripts that were written for Rebellions' SDK on the simulated chip. docs/optimum-rbln.md explains it."""

from tilecast._rbln.installing import install

__all__ = ["install"]
