// The page. The model runs in a worker, so typing never waits for it.

const [query, status, results] = ["query", "status", "results"].map((id) => document.getElementById(id));
const worker = new Worker(new URL("worker.js", import.meta.url), { type: "module" });
let isBusy = true;

function ask() {
  if (isBusy) return;
  isBusy = true;
  worker.postMessage(query.value);
}

function row({ line, score }) {
  const item = document.createElement("li");
  item.append(Object.assign(document.createElement("meter"), { value: score, title: score.toFixed(2) }), line);
  return item;
}

worker.onmessage = ({ data }) => {
  isBusy = false;
  status.textContent = data.status;
  results.replaceChildren(...data.matches.map(row));
  query.disabled = false;
  query.focus();
  // What was typed meanwhile makes one search.
  if (data.query !== query.value) ask();
};
worker.onerror = (event) => {
  status.textContent = event.message ?? "The model did not load. The top of index.html says how to build it.";
};
query.oninput = ask;
