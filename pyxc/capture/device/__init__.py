"""Registers the device with PyTorch, and provides `torch.pyxc`."""
