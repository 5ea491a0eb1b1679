"""A bundle for Node and browsers. `runtime.mjs` here is the start of its `model.mjs`."""

import importlib.resources
import json
import re
from typing import Any

from pyxc.bundle.folders import Content
from pyxc.bundle.names import Namespace
from pyxc.bundle.objects import linked_kernels, query_name
from pyxc.bundle.plan import Plan
from pyxc.bundle.programs import Program
from pyxc.bundle.signatures import Signature
from pyxc.bundle.wasm import declarations
from pyxc.bundle.weights import checksum_of
from pyxc.errors import BundleError
from pyxc.lower.codegen.mlir.cpu import WORKGROUPS_IN_TASK
from pyxc.runtime import toolchains
from pyxc.runtime.modules.specializations import functions_of

_MAX_BYTES = 2**31 - 2**20
# With the stack first, its overflow traps and does not overwrite the kernels' constants.
_LINKING = (
    *("--no-entry", "--export-table", "--export=__heap_base", "--import-undefined", "--strip-all"),
    *("--stack-first", "-z", "stack-size=1048576", "--max-memory=4294967296"),
)
# An object with a `then` would be taken for a promise.
_METHODS = ("reset", "save", "restore", "then")


def files_of(plan: Plan) -> dict[str, Content]:
    (build,), name = plan.builds, plan.name
    if (size := max(plan.weights.size, build.packed_bytes, plan.state_bytes)) > _MAX_BYTES:
        raise BundleError(f"the module holds {size:,} bytes, and WebAssembly takes {_MAX_BYTES:,}")
    code = linked_kernels(
        plan, toolchains.WASM, "wasm", [*_LINKING, f"--export={query_name(plan, build)}"]
    )
    names = Namespace(_METHODS)
    methods = {title: names.add(title) for title in plan.signatures}
    facts = {
        "query": query_name(plan, build),
        "kernel_count": len(build.kernels.names),
        "workgroups_in_task": WORKGROUPS_IN_TASK,
        "wasm_bytes": len(code),
        "wasm_checksum": checksum_of([code[: len(code) // 4 * 4]]),
        "weights_bytes": plan.weights.size,
        "weights_checksum": checksum_of(plan.weights.chunks()),
        "kept_bytes": plan.kept_bytes,
        "packed_bytes": build.packed_bytes,
        "state_bytes": plan.state_bytes,
        "state_header": list(plan.state_header),
        "pack": _program(build.pack),
        "reset": _program(build.reset),
        "entries": [
            {
                "name": title,
                "method": methods[title],
                "programs": [
                    _program(build.entries[x]) for x in functions_of(title, signature.entry)
                ],
            }
            | _signature(signature)
            for title, signature in plan.signatures.items()
        ],
    }
    runtime = (importlib.resources.files(__name__) / "runtime.mjs").read_text(encoding="utf-8")
    runtime = re.sub(r"\bmodel(?=\.(wasm|weights))", name, runtime)
    return {
        f"{name}.mjs": f"{runtime}\nconst plan = {json.dumps(facts, separators=(',', ':'))};\n",
        f"{name}.d.mts": declarations.text_of(plan, methods),
        f"{name}.wasm": [code],
    }


def _program(program: Program) -> dict[str, Any]:
    """One thread runs the steps, so waves do not matter."""
    return program._asdict() | {"steps": [step[:-1] for step in program.steps]}


def _signature(signature: Signature) -> dict[str, Any]:
    return {
        "parameters": declarations.parameters_of(signature),
        "takes_seed": signature.takes_seed,
        "sizes": signature.sizes,
        "requirements": signature.requirements,
        "is_special": signature.is_special,
        "arguments": [each._asdict() for each in signature.arguments],
        "results": [each._asdict() for each in signature.results],
        "tree": signature.entry["results"],
        "checks": signature.entry["checks"],
    }
