// Times a bundle and onnxruntime-web in turns, on one thread. wasm.py runs it in Node and in Chromium.

import * as ort from "./node_modules/onnxruntime-web/dist/ort.wasm.bundle.min.mjs";
import { load } from "./model.mjs";

const median = (numbers) => numbers.toSorted((x, y) => x - y)[numbers.length >> 1];

async function milliseconds(call) {
  const times = [];
  for (const begin = performance.now(); times.length < 3 || performance.now() - begin < 300; ) {
    const start = performance.now();
    await call();
    times.push(performance.now() - start);
  }
  return median(times);
}

export async function measure(onnx, shapes, rounds) {
  ort.env.wasm.numThreads = 1;
  const [model, session] = [await load(), await ort.InferenceSession.create(onnx)];
  const rows = [];
  for (const shape of shapes) {
    const filled = (element) => BigInt64Array.from({ length: shape[0] * shape[1] }, element);
    const [ids, mask] = [filled((_, at) => BigInt(1000 + 7 * at)), filled(() => 1n)];
    const feeds = { ids: new ort.Tensor("int64", ids, shape), mask: new ort.Tensor("int64", mask, shape) };
    const sides = {
      pyxc: () => model.forward({ data: ids, shape }, { data: mask, shape }).data,
      ort: async () => Object.values(await session.run(feeds))[0].data,
    };
    const row = { pyxc: [], ort: [], result: [...sides.pyxc()], expected: [...(await sides.ort())] };
    // The first round lets the engine's optimizing compiler finish.
    for (let round = -1; round < rounds; round++)
      for (const [name, call] of Object.entries(sides)) {
        const time = await milliseconds(call);
        if (round >= 0) row[name].push(time);
      }
    rows.push(row);
  }
  return rows;
}
