"""The TypeScript declarations of a bundle's `model.mjs`."""

import json
from collections.abc import Mapping

from pyxc.bundle.names import Namespace
from pyxc.bundle.plan import Plan
from pyxc.bundle.signatures import Signature
from pyxc.runtime.modules import trees
from pyxc.runtime.modules.manifest import Tree
from pyxc.runtime.modules.signatures import description_of

_ARRAYS = {
    "bool": "Uint8",
    "int64": "BigInt64",
    "float16": "Uint16",
    "bfloat16": "Uint16",
    "complex64": "Float32",
    "complex128": "Float64",
}
_RESERVED = """arguments await break case catch class const continue debugger default delete do else
    enum eval export extends false finally for function if implements import in instanceof interface
    let new null options package private protected public return static super switch this throw true
    try typeof var void while with yield""".split()
_TEXT = """\
// The types of a model that `pyxc bundle` wrote.

/** Row-major. float16 and bfloat16 are their bits, and a complex number is two floats. */
export interface Tensor<Data> {{
  data: Data;
  shape: number[];
}}

/** A call that throws changes neither the state nor its arguments. */
export class ModelError extends Error {{
  code: "BAD_ARGUMENT" | "BAD_INDEX" | "BAD_DATA" | "BAD_WEIGHTS" | "NO_RESOURCES";
}}

export interface Model {{
{methods}
  /** Puts the state back to what it was at the export. */
  reset(): void;
  /** A copy of the state. */
  save(): Uint8Array;
  restore(saved: Uint8Array): void;
}}

/** A URL, a path in Node, or the file's bytes. */
export type Source = string | URL | ArrayBuffer | ArrayBufferView;

/** By default, each file is beside the module. */
export function load(files?: {{ wasm?: Source; weights?: Source }}): Promise<Model>;
"""


def parameters_of(signature: Signature) -> list[tuple[str, Tree]]:
    """The model's arguments that hold tensors, in their order. JavaScript has no keywords."""
    arguments = signature.entry["arguments"]
    return [(each["name"], each["tree"]) for each in arguments if trees.tensors_in(each["tree"])]


def text_of(plan: Plan, methods: Mapping[str, str]) -> str:
    texts = (_method(methods[title], each) for title, each in plan.signatures.items())
    return _TEXT.format(methods="\n".join(texts))


def _method(method: str, signature: Signature) -> str:
    taken, given = ({x.name: x.dtype for x in y} for y in (signature.arguments, signature.results))
    names = Namespace(_RESERVED)
    parameters = [f"{names.add(name)}: {_type(x, taken)}" for name, x in parameters_of(signature)]
    parameters += ["options?: { seed?: number | bigint }"] * signature.takes_seed
    lines = (each.replace("*/", "* /") for each in description_of(signature.entry))
    comment = "".join(["  /**\n", *(f"   * - {line}\n" for line in lines), "   */\n"])
    results = _type(signature.entry["results"], given)
    return f"{comment}  {method}({', '.join(parameters)}): {results};"


def _type(tree: Tree, dtypes: Mapping[str, str]) -> str:
    ((kind, content),) = tree.items()
    match kind:
        case "tensor":
            return f"Tensor<{_ARRAYS.get(dtypes[content], dtypes[content].title())}Array>"
        case "number" | "float":
            return "number"
        case "constant":
            return json.dumps(content)
        case "tuple" | "list":
            return f"[{', '.join(_type(part, dtypes) for part in content)}]"
    fields = (f"{json.dumps(str(key))}: {_type(part, dtypes)}" for key, part in content)
    return f"{{ {'; '.join(fields)} }}"
