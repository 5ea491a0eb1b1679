"""Functions that are built from primitives, for lowerings and passes to share."""
