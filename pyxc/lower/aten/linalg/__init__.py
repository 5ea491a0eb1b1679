"""Linear algebra, as loops whose graphs do not grow with the size of the matrices."""
