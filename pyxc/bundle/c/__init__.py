"""A bundle for C. The C files here are the parts of its `model.c` and `run.c`."""

import importlib.resources
import re

from pyxc.bundle.c import entry_points, tables
from pyxc.bundle.folders import Content
from pyxc.bundle.objects import linked_kernels
from pyxc.bundle.plan import Plan
from pyxc.runtime import toolchains

# Each part uses only those before it.
_RUNTIME = ("system.c", "pool.c", "sizes.c", "steps.c", "weights.c", "sessions.c", "calls.c")
# The word where it is the library's name, and not where it is prose.
_DEFAULT_NAME = re.compile(r"(?:\b|(?<=lib))model(?=_|\.\w)|(?<=[(`])model\b|(?<=PRIVATE )model\b")


def files_of(plan: Plan) -> dict[str, Content]:
    name = plan.name

    def parts(*files: str) -> str:
        folder = importlib.resources.files(__name__)
        text = "\n".join((folder / each).read_text(encoding="utf-8") for each in files)
        return re.sub(r"\bMODEL_", f"{name.upper()}_", _DEFAULT_NAME.sub(name, text))

    header = parts("model.h")
    declarations, definitions = entry_points.functions_of(plan, header)
    source = parts("prologue.c"), tables.text_of(plan), parts(*_RUNTIME), definitions
    return {
        f"{name}.h": header.replace("/* @ENTRY_POINTS@ */\n", declarations),
        f"{name}.c": "\n".join(source),
        f"{name}_kernels.o": [linked_kernels(plan, toolchains.CPU, "gnu", ["--relocatable"])],
        "run.c": parts("npy.c", "run.c"),
        "Makefile": parts("Makefile"),
        "CMakeLists.txt": parts("CMakeLists.txt"),
    }
