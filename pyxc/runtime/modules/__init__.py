"""Exported modules. Loading and calling one needs only numpy and IREE's runtime."""
