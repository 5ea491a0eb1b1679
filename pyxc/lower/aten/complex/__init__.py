"""Lowerings for complex numbers. An op that has none here, or beside its real one, falls back."""
