"""Small utilities that every layer may use."""
