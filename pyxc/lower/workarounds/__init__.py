"""Rewrites around faults in IREE and in drivers. `docs/iree.md` lists the faults."""
