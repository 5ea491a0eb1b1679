"""Everything that faces PyTorch: the device, its storages, the recorder and the scheduler."""
