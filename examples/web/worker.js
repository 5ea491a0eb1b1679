// Embeds each line of notes.txt once, and then each query.

import { load } from "./encoder/model.mjs";
import { Tokenizer } from "./node_modules/@huggingface/tokenizers/dist/tokenizers.min.mjs";

const SHOWN = 6;

const [model, tokenizerFile, text] = await Promise.all([
  load(),
  fetch("encoder/tokenizer.json").then((response) => response.json()),
  fetch("notes.txt").then((response) => response.text()),
]);
const tokenizer = new Tokenizer(tokenizerFile, {});

function embed(line) {
  const ids = tokenizer.encode(line).ids.slice(0, tokenizerFile.truncation.max_length);
  const tensor = (numbers) => ({ data: BigInt64Array.from(numbers, BigInt), shape: [1, ids.length] });
  return model.forward(tensor(ids), tensor(ids.map(() => 1))).data;
}

const lines = text.split("\n").filter((line) => line.trim());
const vectors = lines.map(embed);

function search(query) {
  if (!query.trim()) return { query, matches: [], status: `${lines.length} notes, searched on this device.` };
  const start = performance.now(), wanted = embed(query);
  const scoreOf = (vector) => vector.reduce((sum, x, at) => sum + x * wanted[at], 0);
  const matches = lines.map((line, at) => ({ line, score: scoreOf(vectors[at]) }));
  matches.sort((x, y) => y.score - x.score);
  const status = `Searched ${lines.length} notes in ${Math.round(performance.now() - start)} ms.`;
  return { query, matches: matches.slice(0, SHOWN), status };
}

onmessage = ({ data }) => postMessage(search(data));
postMessage(search(""));
