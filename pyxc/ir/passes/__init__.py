"""Passes that keep a graph's meaning on every target. Each maps a graph to a new one."""

from pyxc.ir.passes.checks import report_checks
from pyxc.ir.passes.constants import fold_constants
from pyxc.ir.passes.dead_code import eliminate_dead_code
from pyxc.ir.passes.empty import remove_empty_tensors
from pyxc.ir.passes.simplify import simplify
from pyxc.ir.passes.subexpressions import eliminate_common_subexpressions
