// A model that `pyxc bundle` wrote. `plan`, at the end, describes it, and this runtime walks it.

const ARRAYS = {
  bool: Uint8Array, uint8: Uint8Array, int8: Int8Array, int16: Int16Array, int32: Int32Array,
  int64: BigInt64Array, float16: Uint16Array, bfloat16: Uint16Array, float32: Float32Array,
  float64: Float64Array, complex64: Float32Array, complex128: Float64Array,
};
const [WEIGHTS, PACKED, STATE, WORKSPACE] = [0, 1, 2, 3];
const PAGE = 65536;
// The kernels' indices have 32 bits, and a last tile may overhang its tensor.
const MAX_SIZE = 2 ** 31 - 2 ** 20;

/** `code` is the name of the C library's status, such as "BAD_INDEX". */
export class ModelError extends Error {
  constructor(code, message, options) {
    super(message, options);
    this.name = "ModelError";
    this.code = code;
  }
}

function refuse(message) {
  throw new ModelError("BAD_ARGUMENT", message);
}

// ---- Sizes. NaN is the result of an overflow or of a division by zero. ----

const OPERATORS = {
  add: (x, y) => x + y,
  multiply: (x, y) => x * y,
  divide: (x, y) => Math.floor(x / y),
  equal: (x, y) => +(x === y),
  not_equal: (x, y) => +(x !== y),
  less: (x, y) => +(x < y),
  less_equal: (x, y) => +(x <= y),
  and: (x, y) => x & y,
  or: (x, y) => x | y,
};

function evaluate(rows, shapes) {
  const values = [];
  for (const [op, first, second] of rows) {
    if (op === "constant" || op === "axis") {
      values.push(op === "axis" ? shapes[first][second] : first);
    } else {
      const result = OPERATORS[op](values[first], values[second]);
      const isDefined = Number.isSafeInteger(result) && !Number.isNaN(values[first] + values[second]);
      values.push(isDefined ? result : NaN);
    }
  }
  return values;
}

// ---- Nested arguments and results. ----

function takeApart(tree, given, name, leaves) {
  const [[kind, content]] = Object.entries(tree);
  if (kind === "tensor") {
    leaves.set(content, given);
  } else if (kind === "constant" || kind === "float") {
    const fixed = putTogether(tree);
    if (given !== undefined && !Object.is(given, fixed))
      refuse(`${name} was fixed to ${fixed} by the export, but is ${given}`);
  } else if (kind === "tuple" || kind === "list") {
    if (!Array.isArray(given) || given.length !== content.length)
      refuse(`${name} must be an array of ${content.length}`);
    content.forEach((part, at) => takeApart(part, given[at], `${name}[${at}]`, leaves));
  } else {
    const keys = content.map(([key]) => String(key));
    if (Object(given) !== given || Object.keys(given).some((key) => !keys.includes(key)))
      refuse(`${name} must be an object with ${keys.join(", ")}`);
    for (const [key, part] of content) takeApart(part, given[key], `${name}.${key}`, leaves);
  }
}

function putTogether(tree, leaves) {
  const [[kind, content]] = Object.entries(tree);
  switch (kind) {
    case "tensor": return leaves.get(content);
    case "number": return Number(leaves.get(content).data[0]);
    case "constant": return content;
    case "float": return Number(content.replace("inf", "Infinity"));
    case "tuple": case "list": return content.map((part) => putTogether(part, leaves));
    default: return Object.fromEntries(content.map(([key, part]) => [key, putTogether(part, leaves)]));
  }
}

// ---- The checks of a call. ----

const bytesOf = (array) => new Uint8Array(array.buffer, array.byteOffset, array.byteLength);

function checkTensor({ name, dtype, shape: declared, element_size }, given) {
  const { data, shape } = given ?? {};
  // Its name, and not `instanceof`, also accepts an array from another realm.
  if (data?.[Symbol.toStringTag] !== ARRAYS[dtype].name)
    refuse(`${name} must be {data, shape}, with its ${dtype} data in a ${ARRAYS[dtype].name}`);
  if (!Array.isArray(shape) || shape.length !== declared.length || !shape.every(Number.isSafeInteger))
    refuse(`the shape of ${name} must be an array of ${declared.length} integers`);
  const elements = data.byteLength / element_size;
  if (elements !== shape.reduce((x, y) => x * y, 1))
    refuse(`${name} has ${elements} elements, which is not the shape [${shape.join(", ")}]`);
}

function shareMemory(x, y) {
  const end = (array) => array.byteOffset + array.byteLength;
  return x.buffer === y.buffer && Math.max(x.byteOffset, y.byteOffset) < Math.min(end(x), end(y));
}

/** Returns the tensors in the signature's order, the program to run, and the sizes of both. */
function checkCall(entry, given) {
  const leaves = new Map();
  const most = entry.parameters.length + entry.takes_seed;
  if (given.length > most) refuse(`it takes ${most} arguments, not ${given.length}`);
  entry.parameters.forEach(([name, tree], at) => takeApart(tree, given[at], name, leaves));
  const tensors = entry.arguments.map(({ name }) => leaves.get(name));
  entry.arguments.forEach((argument, at) => checkTensor(argument, tensors[at]));
  entry.arguments.forEach(({ name, new_offset }, at) => {
    const other = tensors.findIndex((x, n) => n !== at && shareMemory(x.data, tensors[at].data));
    if (new_offset !== null && other >= 0)
      refuse(`the model writes to ${name}, which shares memory with ${entry.arguments[other].name}`);
  });
  const shapes = tensors.map(({ shape }) => shape);
  const refuseShapes = (reason) =>
    refuse(`${reason}; got ${entry.arguments.map(({ name }, at) => `${name} [${shapes[at].join(", ")}]`).join(", ")}`);
  const sizes = evaluate(entry.sizes, shapes);
  for (const [holds, message] of entry.requirements) if (!sizes[holds]) refuseShapes(message);
  const program = entry.programs[sizes[entry.is_special]];
  const programSizes = evaluate(program.sizes, shapes);
  if (!programSizes.every((size) => Math.abs(size) < MAX_SIZE))
    refuseShapes("the sizes are too large for WebAssembly");
  return { tensors, sizes, program, programSizes };
}

function seedOf({ seed } = {}) {
  if (seed === undefined) return BigInt(Math.floor(Math.random() * 2 ** 53));
  if (typeof seed !== "bigint" && !Number.isInteger(seed)) refuse("seed must be an integer");
  return BigInt.asIntN(64, BigInt(seed));
}

// ---- The kernels, in the calling convention of IREE's executable libraries. ----

const LIBRARY_VERSION = 6;
// Offsets in a library, in a dispatch, and in the scratch memory that holds one dispatch.
const LIBRARY_KERNELS = 16, DISPATCH_WORDS = 24, DISPATCH_BUFFERS = 28;
const DISPATCH = 0, WORKGROUP = 64, ENVIRONMENT = 128, WORDS = 256, BUFFERS = 512, SCRATCH_BYTES = 1024;

class Machine {
  #memory; #scratch; #kernels; #spaces = [];

  constructor({ exports }) {
    this.#memory = exports.memory;
    this.#scratch = Math.ceil(exports.__heap_base.value / 64) * 64;
    this.#spaces[PACKED] = this.#scratch + SCRATCH_BYTES;
    this.#spaces[STATE] = this.#spaces[PACKED] + plan.packed_bytes;
    this.#spaces[WEIGHTS] = this.#spaces[STATE] + plan.state_bytes;
    this.#grow(this.#spaces[WEIGHTS] + plan.weights_bytes);
    const list = this.#word(exports[plan.query](LIBRARY_VERSION, this.#scratch + ENVIRONMENT) + LIBRARY_KERNELS);
    this.#kernels = Array.from({ length: plan.kernel_count }, (_, at) =>
      exports.__indirect_function_table.get(this.#word(list + 4 * at)));
  }

  #word(address) {
    return new DataView(this.#memory.buffer).getUint32(address, true);
  }

  #grow(size) {
    try {
      this.#memory.grow(Math.max(0, Math.ceil((size - this.#memory.buffer.byteLength) / PAGE)));
    } catch (cause) {
      throw new ModelError("NO_RESOURCES", `cannot allocate ${size} bytes`, { cause });
    }
  }

  /** It is valid until the memory next grows. */
  bytes(space, offset, length) {
    return new Uint8Array(this.#memory.buffer, this.#spaces[space] + offset, length);
  }

  /** Puts the workspace after the first `kept` bytes of the weights. */
  reserve(program, sizes, kept) {
    this.#spaces[WORKSPACE] = this.#spaces[WEIGHTS] + kept;
    const end = this.#spaces[WORKSPACE] + sizes[program.workspace];
    if (end > this.#memory.buffer.byteLength) this.#grow(end);
  }

  /** Returns the number of a check that failed, or -1. */
  run({ steps }, sizes) {
    const { buffer } = this.#memory;
    const bytes = new Uint8Array(buffer), words = new Int32Array(buffer);
    for (let next = 0; next < steps.length; ) {
      const [kind, operand, extent, sizeRows, buffers] = steps[next++];
      const count = sizes[extent];
      const addresses = buffers.map(([space, offset]) => this.#spaces[space] + sizes[offset]);
      const [first, second] = addresses;
      if (kind === "kernel") {
        this.#launch(words, this.#kernels[operand], count, sizeRows.map((row) => sizes[row]), addresses);
      } else if (kind === "copy") {
        bytes.copyWithin(second, first, first + count);
      } else if (kind === "fill") {
        // A buffer is padded to a multiple of 64 bytes.
        words.fill(operand, first / 4, Math.ceil((first + count) / 4));
      } else if (kind === "jump") {
        if (first === undefined || !bytes[first]) next = operand;
      } else if (words[first / 4] >= 0) {
        return words[first / 4];
      }
    }
    return -1;
  }

  #launch(words, kernel, tasks, sizes, addresses) {
    const scratch = this.#scratch;
    words.set(sizes.flatMap((size) => [size, size >> 31]), (scratch + WORDS) / 4);
    words.set(addresses, (scratch + BUFFERS) / 4);
    words[(scratch + DISPATCH + DISPATCH_WORDS) / 4] = scratch + WORDS;
    words[(scratch + DISPATCH + DISPATCH_BUFFERS) / 4] = scratch + BUFFERS;
    for (let task = 0; task < tasks; task++) {
      words[(scratch + WORKGROUP) / 4] = task * plan.workgroups_in_task;
      kernel(scratch + ENVIRONMENT, scratch + DISPATCH, scratch + WORKGROUP);
    }
  }
}

// ---- Calls and state. ----

function call(machine, entry, given) {
  let checked, seed;
  try {
    checked = checkCall(entry, given);
    seed = seedOf(given[entry.parameters.length] ?? {});
  } catch (error) {
    if (error instanceof ModelError) error.message = `${entry.name}(): ${error.message}`;
    throw error;
  }
  const { tensors, sizes, program, programSizes } = checked;
  // The weights that only packing read are no longer needed, so the workspace lies over them.
  machine.reserve(program, programSizes, plan.kept_bytes);
  const place = (tensor, offset = tensor.offset) => machine.bytes(WORKSPACE, sizes[offset], sizes[tensor.bytes]);
  machine.bytes(WORKSPACE, 0, 8).set(bytesOf(BigInt64Array.of(seed)));
  entry.arguments.forEach((argument, at) => place(argument).set(bytesOf(tensors[at].data)));
  const failed = entry.checks[machine.run(program, programSizes)];
  if (failed) throw new ModelError(failed.error === "IndexError" ? "BAD_INDEX" : "BAD_DATA", failed.message);
  entry.arguments.forEach((argument, at) => {
    if (argument.new_offset !== null) bytesOf(tensors[at].data).set(place(argument, argument.new_offset));
  });
  const results = entry.results.map((result) => [
    result.name,
    { data: new ARRAYS[result.dtype](place(result).slice().buffer), shape: result.shape.map((row) => sizes[row]) },
  ]);
  return putTogether(entry.tree, new Map(results));
}

function modelOn(machine) {
  const header = plan.state_header, size = header.length + plan.state_bytes;
  const state = () => machine.bytes(STATE, 0, plan.state_bytes);
  const model = {
    reset() {
      machine.run(plan.reset, evaluate(plan.reset.sizes));
    },
    save() {
      const saved = new Uint8Array(size);
      saved.set(header);
      saved.set(state(), header.length);
      return saved;
    },
    restore(saved) {
      if (!ArrayBuffer.isView(saved) || saved.byteLength !== size)
        refuse(`a saved state is a Uint8Array of ${size} bytes`);
      const bytes = bytesOf(saved);
      if (header.some((byte, at) => byte !== bytes[at])) refuse("the data is not a saved state of this model");
      state().set(bytes.subarray(header.length));
    },
  };
  for (const entry of plan.entries) model[entry.method] = (...given) => call(machine, entry, given);
  model.reset();
  return model;
}

// ---- Loading. ----

async function read(source, code) {
  if (ArrayBuffer.isView(source)) return bytesOf(source);
  if (source instanceof ArrayBuffer) return new Uint8Array(source);
  try {
    if (globalThis.process?.versions?.node && !/^(https?|data|blob):/.test(source)) {
      const { readFile } = await import(/* webpackIgnore: true */ /* @vite-ignore */ "node:fs/promises");
      return await readFile(/^file:/.test(source) ? new URL(source) : source);
    }
    const response = await fetch(source);
    if (!response.ok) throw new Error(`the server answered ${response.status}`);
    return new Uint8Array(await response.arrayBuffer());
  } catch (cause) {
    throw new ModelError(code, `${source} cannot be read: ${cause.message}`, { cause });
  }
}

function matchesChecksum(bytes, [total, running]) {
  const view = new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
  let first = 0, second = 0;
  for (let at = 0; at + 4 <= bytes.length; at += 4)
    second = (second + (first = (first + view.getInt32(at, true)) | 0)) | 0;
  return first >>> 0 === total && second >>> 0 === running;
}

async function readChecked(source, title, size, checksum) {
  const bytes = await read(source, "BAD_WEIGHTS");
  const fault = bytes.length !== size ? `it has ${bytes.length} bytes, not ${size}`
    : !matchesChecksum(bytes, checksum) && "it does not match its checksum";
  if (fault) throw new ModelError("BAD_WEIGHTS", `${title} is damaged or another model's: ${fault}`);
  return bytes;
}

// What kernels take from a C library.
const { sin, cos, tanh, atan2, exp, expm1, log, log1p } = Math;
const fmod = (x, y) => x % y;
const env = { sin, cos, tanh, atan2, exp, expm1, log, log1p, fmod, fmodf: fmod };

/** Each file may be given as a URL, a path in Node, or its bytes. By default it is beside this one. */
export async function load({
  wasm = new URL("./model.wasm", import.meta.url),
  weights = new URL("./model.weights", import.meta.url),
} = {}) {
  const [{ instance }, stored] = await Promise.all([
    readChecked(wasm, "model.wasm", plan.wasm_bytes, plan.wasm_checksum)
      .then((code) => WebAssembly.instantiate(code, { env })),
    readChecked(weights, "model.weights", plan.weights_bytes, plan.weights_checksum),
  ]);
  const machine = new Machine(instance);
  const sizes = evaluate(plan.pack.sizes);
  machine.reserve(plan.pack, sizes, plan.weights_bytes);
  machine.bytes(WEIGHTS, 0, stored.length).set(stored);
  machine.run(plan.pack, sizes);
  return modelOn(machine);
}
