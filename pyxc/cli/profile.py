"""`pyxc profile` and `pyxc tune`. The other commands must work without the modules they import."""

import itertools
import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from pyxc.errors import PyxcError
from pyxc.settings import config

if TYPE_CHECKING:
    from pyxc.compiler.dump_notes import ProgramNotes
    from pyxc.compiler.profiling import KernelProfile
    from pyxc.ir.graph import Graph
    from pyxc.ir.locations import SourceLine
    from pyxc.ir.shape_env import ShapeEnv


def run(file: str) -> int:
    """Compiles a saved graph, and shows each of its kernels' time and source lines."""
    from pyxc.compiler import dump_notes

    notes = dump_notes.ProgramNotes()
    if Path(file).name.partition(".")[0].isdecimal():
        notes = dump_notes.read(dump_notes.path_for(Path(file)), dump_notes.ProgramNotes)
    kernels = kernels_in(file, config.target, notes)
    total = sum(each.seconds for each in kernels)
    width = max((len(each.name) for each in kernels), default=0)
    if notes.sizes:
        print(f"With {sizes_text(notes)}, as in the run:")
    print(f"{'Share':>6} {'ms':>9} {'Calls':>6} {'GFLOP/s':>8}  {'Kernel':{width}}  Lines")
    for each in kernels:
        rate = "" if each.gigaflops is None else f"{each.gigaflops:.0f}"
        figures = f"{each.seconds / total:6.1%} {each.seconds * 1e3:9.3f} {each.calls:6} {rate:>8}"
        print(f"{figures}  {each.name:{width}}  {_lines_text(each.lines)}".rstrip())
    print(f"{'':6} {total * 1e3:9.3f} {sum(each.calls for each in kernels):6} {'':8}  in all")
    return 0


def tune(file: str) -> int:
    """Times each candidate for a saved graph's kernels, and keeps the winners in the cache."""
    graph = read_graph(file)
    if not all(each.is_static for each in graph.input_types):
        raise PyxcError(f"{file} has symbolic sizes, and tuning needs fixed ones")
    from pyxc.compiler import timing
    from pyxc.lower.codegen import tuning
    from pyxc.runtime import tunings
    from pyxc.runtime.targets import TARGETS

    target, machine = TARGETS[config.target], timing.local_machine(config.target)
    print(f"{'Before':>9} {'After':>9} {'Calls':>6}  Kernel, with its times in ms")
    for node, calls in timing.kernels_of(graph, machine):
        if node.op in tuning.TUNABLE and (choice := timing.choose(node, machine)):
            winners, digest = tunings.load(target), tuning.digest_of(node)
            winners.pop(digest, None)
            tunings.save(target, winners | ({digest: choice.winner} if choice.winner else {}))
            times = f"{choice.before * calls * 1e3:9.3f} {choice.after * calls * 1e3:9.3f}"
            outcome = f"{timing.name_of(node, machine)}: {choice.winner or 'unchanged'}"
            print(f"{times} {calls:6}  {outcome}", flush=True)
    return 0


def read_graph(file: str, env: "ShapeEnv | None" = None) -> "Graph":
    from pyxc import versions
    from pyxc.ir import shape_env
    from pyxc.ir.text import parse
    from pyxc.lower import pipeline
    from pyxc.opt.files import read_text

    versions.require_accepted()
    with shape_env.using(env):
        return pipeline.optimize(parse(read_text(file), file))


def kernels_in(file: str, target: str, notes: "ProgramNotes") -> "list[KernelProfile]":
    from pyxc.compiler.profiling import profile

    env = notes.env
    graph = read_graph(file, env)
    if unknown := graph.symbols() - notes.sizes.keys():
        raise PyxcError(
            f"{file} has symbolic sizes, and no value was saved with it for {min(unknown)}"
        )
    if any(size < 0 for size in notes.sizes.values()):
        raise PyxcError(f"a size that was saved with {file} is negative")
    return profile(graph, target, notes.sizes, env)


def sizes_text(notes: "ProgramNotes") -> str:
    return ", ".join(f"{name} = {size}" for name, size in notes.sizes.items())


def short_name(file: str) -> str:
    """A library's file is named from its package on, and another from the working folder."""
    within = file.rpartition(f"{os.sep}site-packages{os.sep}")[2]
    return within.removeprefix(os.path.join(os.getcwd(), ""))


def _lines_text(lines: "Iterable[SourceLine]") -> str:
    return " ".join(
        f"{short_name(file)}:{','.join(str(each.line) for each in group)}"
        for file, group in itertools.groupby(lines, lambda each: each.file)
    )
