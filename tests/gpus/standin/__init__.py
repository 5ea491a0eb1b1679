"""A stand-in for NVIDIA's driver, which runs PTX on the CPU and reports races and faults.

`driver/` is the library, in C. For each module that it loads, it runs `translation.py`, which reads
the PTX with `ptx.py`, and turns it into C by the rules in `instructions/`.
"""
