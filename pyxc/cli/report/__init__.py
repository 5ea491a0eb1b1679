"""`pyxc report`. The other commands must work without the modules that it imports."""

import sys
from pathlib import Path

from pyxc.errors import PyxcError


def run(folder: Path, output: Path, times: bool) -> int:
    """Shows a dumped run as one web page: its graphs, their IR and source, and kernels' times."""
    from pyxc.cli.report import dumps, page
    from pyxc.cli.report.times import add_times
    from pyxc.opt.files import write

    # Timing is slow, so this is found out first.
    if output.is_dir() or not output.parent.is_dir():
        raise PyxcError(f"cannot write {output}: it must be a file in a folder that exists")
    graphs = dumps.read(folder)
    if times:
        add_times(graphs)
    write(str(output), page.render(folder, graphs).encode("utf-8", "replace"))
    remarks = (x for graph in graphs for program in graph.programs for x in program.remarks)
    for remark in dict.fromkeys(remarks):
        print(f"Warning: {remark}", file=sys.stderr)
    print(f"Wrote {output}", file=sys.stderr)
    return 0
