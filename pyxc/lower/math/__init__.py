"""Expansions of elementary functions into arithmetic that is accurate on every target."""
