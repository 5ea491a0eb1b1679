"""Compiling StableHLO with IREE, and running the result."""
