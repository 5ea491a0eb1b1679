"""A plan as the constant tables of `prologue.c`."""

import re
from collections.abc import Iterable, Sequence

from pyxc.bundle.objects import query_name
from pyxc.bundle.plan import Build, Plan
from pyxc.bundle.programs import MAX_WAVE, Program
from pyxc.bundle.signatures import Signature, Tensor
from pyxc.bundle.size_tables import Row
from pyxc.bundle.weights import checksum_of
from pyxc.lower.codegen.mlir.cpu import WORKGROUPS_IN_TASK

_ARCHITECTURES = {"cpu-x86_64": "x86_64", "cpu-aarch64": "aarch64"}


def text_of(plan: Plan) -> str:
    return _Tables(plan).text()


def _string(text: str) -> str:
    """Escapes every byte that could end the literal, or start a trigraph."""
    escaped = re.sub(rb'["\\?]|[^ -~]', lambda each: b"\\%03o" % each[0][0], text.encode())
    return f'"{escaped.decode()}"'


def _braced(*fields: object) -> str:
    return f"{{{', '.join(map(str, fields))}}}"


class _Tables:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._lines = plan, list[str]()

    def text(self) -> str:
        plan, architecture = self._plan, _ARCHITECTURES[self._plan.target]
        programs = [
            x for each in plan.builds for x in (each.pack, each.reset, *each.entries.values())
        ]
        numbers = {
            "WEIGHTS_BYTES": plan.weights.size,
            "STATE_BYTES": plan.state_bytes,
            "MAX_SIGNATURE_SIZES": max(len(each.sizes) or 1 for each in plan.signatures.values()),
            "MAX_PROGRAM_SIZES": max(len(each.sizes) for each in programs),
            "MAX_WAVE": MAX_WAVE,
            "WORKGROUPS_IN_TASK": WORKGROUPS_IN_TASK,
        }
        self._lines += [
            f"#if !defined(__{architecture}__) || !defined(__linux__)",
            f'#error "This bundle is for Linux on {architecture}. See --target of pyxc bundle."',
            "#endif\n",
            *(f"#define {name} {number}u" for name, number in numbers.items()),
            "",
        ]
        checksum = checksum_of(plan.weights.chunks())
        self._array("uint32_t", "weights_checksum", [f"{each}u" for each in checksum])
        self._array("uint8_t", "state_header", [", ".join(map(str, plan.state_header))])
        signatures = [self._signature(at, *each) for at, each in enumerate(plan.signatures.items())]
        self._array("signature_t", "signatures", signatures)
        self._array("build_t", "builds", list(map(self._build, plan.builds)))
        return "\n".join(self._lines)

    def _array(self, type_: str, name: str, elements: Sequence[str]) -> str:
        """Defines it, and returns a pointer to it. C has no empty arrays."""
        if not elements:
            return "NULL"
        body = "".join(f"  {each},\n" for each in elements)
        self._lines.append(f"static const {type_} {name}[] = {{\n{body}}};")
        return name

    def _sizes(self, name: str, rows: Sequence[Row]) -> tuple[str, int]:
        elements = [_braced(row.first, row.second, row.op.upper()) for row in rows]
        return self._array("size_row_t", f"sizes_{name}", elements), len(rows)

    def _signature(self, number: int, name: str, signature: Signature) -> str:
        def infos(side: str, tensors: Iterable[Tensor]) -> str:
            fields = (
                (_string(x.name), _string(x.dtype), x.element_size, len(x.shape)) for x in tensors
            )
            type_ = f"{self._plan.name}_tensor_info"
            return self._array(type_, f"{side}_infos_{number}", [_braced(*x) for x in fields])

        def place(x: Tensor) -> str:
            shape = f"(const row[]){_braced(*x.shape)}" if x.shape else "NULL"
            return _braced(
                shape, x.bytes, x.offset, int(x.new_offset is not None), x.new_offset or 0
            )

        sides = {"argument": signature.arguments, "result": signature.results}
        requirements = [_braced(x.holds, _string(x.message)) for x in signature.requirements]
        prefix = f"{self._plan.name.upper()}_BAD"
        checks = [
            _braced(
                f"{prefix}_{'INDEX' if x['error'] == 'IndexError' else 'DATA'}",
                _string(x["message"]),
            )
            for x in signature.entry["checks"]
        ]
        return _braced(
            _braced(_string(name), *map(len, sides.values()), *map(infos, sides, sides.values())),
            *self._sizes(str(number), signature.sizes),
            self._array("requirement_t", f"requirements_{number}", requirements),
            len(requirements),
            *(
                self._array("tensor_t", f"{k}s_{number}", [*map(place, x)])
                for k, x in sides.items()
            ),
            self._array("check_t", f"checks_{number}", checks),
            list(self._plan.builds[0].entries).index(name),
            signature.is_special,
        )

    def _build(self, build: Build) -> str:
        name, query = build.variant.name, query_name(self._plan, build)
        self._lines.append(f"\nconst library_t *{query}(uint32_t, const void *);")
        entries = [
            self._program(build, f"{name}_{at}", each)
            for at, each in enumerate(build.entries.values())
        ]
        return _braced(
            _string(name),
            query,
            build.packed_bytes,
            self._program(build, f"{name}_pack", build.pack),
            self._program(build, f"{name}_reset", build.reset),
            self._array("program_t", f"entries_{name}", entries),
        )

    def _program(self, build: Build, name: str, program: Program) -> str:
        steps, operands, first, kernels = [], [], 0, build.kernels.names
        for step in program.steps:
            counts = len(step.sizes), len(step.buffers), int(step.ends_wave)
            fields = _braced(step.kind.upper(), *counts, f"{step.operand}u", step.extent, first)
            title = kernels[step.operand].rpartition("_")[0] if step.kind == "kernel" else ""
            steps.append(f"{fields} /* {title} */" if title else fields)
            if own := [*step.sizes, *(x for buffer in step.buffers for x in buffer)]:
                operands.append(", ".join(map(str, own)))
            first += len(own)
        return _braced(
            *self._sizes(name, program.sizes),
            self._array("step_t", f"steps_{name}", steps),
            len(steps),
            self._array("uint32_t", f"operands_{name}", operands),
            program.workspace,
        )
