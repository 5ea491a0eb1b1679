"""The device's kernels in PyTorch's dispatcher, for the ops that need more than recording."""
