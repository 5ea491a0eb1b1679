"""The loop IR: typed SSA with structured loops, vectors, and explicit loads and stores."""
