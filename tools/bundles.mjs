// Serves a bundle to bundles.py. Each line of JSON is a call, and each typed array is in base64.

import { createInterface } from "node:readline";
import { pathToFileURL } from "node:url";

const ARRAYS = {
  bool: Uint8Array, uint8: Uint8Array, int8: Int8Array, int16: Int16Array, int32: Int32Array,
  int64: BigInt64Array, float16: Uint16Array, bfloat16: Uint16Array, float32: Float32Array,
  float64: Float64Array, complex64: Float32Array, complex128: Float64Array,
};
const decode = (_, x) =>
  x?.dtype ? new ARRAYS[x.dtype](new Uint8Array(Buffer.from(x.bytes, "base64")).buffer) : x;
const encode = (_, x) =>
  ArrayBuffer.isView(x) ? { bytes: Buffer.from(x.buffer, x.byteOffset, x.byteLength).toString("base64") } : x;

const { load } = await import(pathToFileURL(process.argv[2]));
const loading = load();
loading.catch(() => {});
for await (const line of createInterface({ input: process.stdin })) {
  const [method, given] = JSON.parse(line, decode);
  try {
    const result = (await loading)[method](...given);
    console.log(JSON.stringify({ result, arguments: given }, encode));
  } catch (error) {
    console.log(JSON.stringify({ error: `${error.code}: ${error.message}` }));
  }
}
