"""What IREE has no flag for, done to its LLVM dialect before that becomes machine code."""


def forbid_contraction(module: str) -> str:
    """IREE lets LLVM fuse any multiply with an add, so `a * a - a * a` is not 0.

    Explicit `fma`s, such as those of matmuls and polynomials, stay.
    """
    return module.replace(" fastmath<contract>", "")
