"""Finds the fewest devices, or the cheapest, that serve some traffic within its goals."""
