"""Dataflow analyses: facts about a graph's values, which the passes act on."""

from pyxc.ir.analysis.constants import Constant, Constants
from pyxc.ir.analysis.dependence import Dependence, Source
from pyxc.ir.analysis.liveness import Liveness
from pyxc.ir.analysis.ranges import Interval, Ranges

__all__ = ["Constant", "Constants", "Dependence", "Interval", "Liveness", "Ranges", "Source"]
