"""Rewrites of ops into the forms that a backend can run."""
