"""Records ATen calls as pending nodes, and moves data to and from the host."""
