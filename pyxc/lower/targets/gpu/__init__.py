"""Rewrites for GPUs. None brings `f64` into a graph, since many cards lack it or run it slowly."""
