"""The templates for GPUs. Each gives a node's stages, which are launched one after the other.

None uses atomics, so no result depends on the order in which threads run.
"""
