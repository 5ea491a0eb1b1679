"""`PYXC_DUMP_DIR`: saves each stage of a graph."""

import os

from pyxc.ir import shape_env
from pyxc.ir.graph import Graph
from pyxc.ir.text import to_text
from pyxc.lower import pipeline
from pyxc.runtime import cache
from pyxc.runtime.targets import TARGETS
from pyxc.settings import config
from pyxc.support import interrupts


def save(number: int, recorded: Graph, env: shape_env.ShapeEnv | None = None) -> None:
    """Earlier stages are saved first, in case a later one fails."""
    assert config.dump_dir is not None
    # One graph may get several programs, and several processes may share the folder.
    folder = config.dump_dir / f"{os.getpid()}-graph{number}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        version = len(list(folder.glob("*.recorded.pxir"))) + 1

        def write(stage: str, text: str) -> None:
            (folder / f"{version}.{stage}").write_text(text, encoding="utf-8")

        write("recorded.pxir", to_text(recorded))
        with shape_env.using(env):
            optimized = pipeline.optimize(recorded)
            write("optimized.pxir", to_text(optimized))
            write("stablehlo.mlir", pipeline.portable_stablehlo(optimized))
            machine = TARGETS[config.target].local_variant().machine
            backend = pipeline.backends_for(config.target, machine)[0]
            write("iree.mlir", pipeline.module_to_run(optimized, backend))
    except OSError as error:
        interrupts.pass_on(error)
        cache.warn_once(f"pyxc cannot save graphs in {config.dump_dir}: {error.strerror}")
