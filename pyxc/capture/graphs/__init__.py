"""Turns traces into IR graphs to compile, with the sizes and scalars that change as inputs."""
