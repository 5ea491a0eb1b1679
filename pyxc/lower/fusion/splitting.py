"""When a GPU reduces a line in two stages, since one workgroup would leave the rest idle."""

from pyxc.ir.dims import Dim
from pyxc.ir.shape_env import assume_less, estimate
from pyxc.lower.machines import Machine

# A line is long if each thread of a whole workgroup would take more elements than this. A softmax
# over a vocabulary is not.
_ELEMENTS_FOR_A_THREAD = 1024
# Lines that lie side by side share a workgroup.
_LINES_ACROSS = 32
_MIN_PARTS, _MAX_PARTS = 16, 1024


def parts_for(machine: Machine, lines: Dim, length: Dim, is_across: bool) -> int:
    """Into how many parts to cut each line. It is 1 on a CPU."""
    if machine.gpu is None:
        return 1
    sharing = _LINES_ACROSS if is_across else 1
    longest = machine.max_threads * _ELEMENTS_FOR_A_THREAD // (2 * sharing if is_across else 1)
    workgroups = -(-max(1, estimate(lines)) // sharing)
    if estimate(length) <= longest:
        # A fixed number of lines, whose length may be anything, is usually a sum of everything.
        is_bounded = assume_less(length, 4 * longest)
        if is_bounded or not isinstance(lines, int):
            return 1
    if workgroups >= 4 * machine.min_tasks:
        return 1
    wanted = max(_MIN_PARTS, 16 * estimate(length) // longest)
    return min(wanted, _MAX_PARTS, 16 * machine.min_tasks // workgroups)
