"""Fits the unpublished numbers of a target to measurements on real cards."""
