"""The device's data structures, and what it needs to know about PyTorch's."""
