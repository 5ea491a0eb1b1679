"""The front ends that start from an FX graph: `torch.compile` and `pyxc.export`."""
