"""Draws PyTorch programs, runs them through pyxc, and minimizes those that go wrong."""
