"""`pyxc-opt`: reads IR text, runs passes on it and prints the result."""
