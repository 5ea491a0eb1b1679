"""Drives a graph through the passes and IREE: just in time, in the background, or ahead of time."""
