"""Passes that keep a graph's meaning on every target. Each maps a graph to a new one."""

from pyxc.ir.passes.canonical import canonicalize
from pyxc.ir.passes.checks import report_checks
from pyxc.ir.passes.constants import fold_constants
from pyxc.ir.passes.dead_code import eliminate_dead_code
from pyxc.ir.passes.empty import remove_empty_tensors
from pyxc.ir.passes.hoisting import hoist_parameter_work
from pyxc.ir.passes.inlining import inline_calls
from pyxc.ir.passes.integers import narrow_integers, remove_index_clamps
from pyxc.ir.passes.layouts import fold_layouts, fold_matmul_transposes
from pyxc.ir.passes.simplify import simplify
from pyxc.ir.passes.splitting import split_complex
from pyxc.ir.passes.subexpressions import eliminate_common_subexpressions
from pyxc.ir.passes.writes import drop_overwritten_writes, forward_writes
