// A source line's key is "file:line", where the file is a position in a program's `sources`.
// Whatever came from some lines lists their keys in `data-lines`.

const ROW_HEIGHT = 18;
const ROWS_IN_CHUNK = 200;

const keysOf = (element) => element.dataset.lines.split(" ").filter(Boolean);

async function unpacked(base64) {
  const bytes = Uint8Array.from(atob(base64), (each) => each.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(stream).json();
}

function fill(listing, rows) {
  const chunks = document.createDocumentFragment();
  const elements = rows.map(([text, keys], index) => {
    if (index % ROWS_IN_CHUNK === 0) {
      const chunk = chunks.appendChild(document.createElement("div"));
      chunk.className = "chunk";
      chunk.style.height = `${ROW_HEIGHT * Math.min(ROWS_IN_CHUNK, rows.length - index)}px`;
    }
    const row = chunks.lastChild.appendChild(document.createElement("div"));
    row.className = "row";
    row.textContent = text;
    row.dataset.number = index + 1;
    if (keys) row.dataset.lines = keys;
    return row;
  });
  listing.replaceChildren(chunks);
  listing.classList.toggle("unlinked", !rows.some(([, keys]) => keys));
  listing.scrollTo(0, 0);
  return elements;
}

function reveal(listing, number) {
  const top = (number - 1) * ROW_HEIGHT;
  const bottom = listing.scrollTop + listing.clientHeight - 2 * ROW_HEIGHT;
  if (top < listing.scrollTop || top > bottom) listing.scrollTop = top - listing.clientHeight / 3;
}

class ProgramView {
  constructor(section, data) {
    const find = (selector) => section.querySelector(selector);
    Object.assign(this, data, { section, chosen: [], matches: [] });
    [this.source, this.ir] = [find(".source .listing"), find(".ir .listing")];
    [this.files, this.remark, this.next] = [find("select"), find(".source .remark"), find(".next")];
    this.tabs = [...section.querySelectorAll("[data-stage]")];
    this.files.append(...this.sources.map((each, at) => new Option(each.name, at)));
    this.files.hidden = !this.sources.length;
    this.files.onchange = () => this.showFile(Number(this.files.value));
    this.next.onclick = () => this.goTo(this.matches.indexOf(this.current) + 1);
    section.onclick = ({ target }) => {
      const linked = target.closest("[data-lines]");
      if (target.dataset.stage) this.showStage(target.dataset.stage);
      else if (linked) this.choose(linked);
    };
    const [hottest] = Object.keys(this.shares).sort((a, b) => this.shares[b] - this.shares[a]);
    if (hottest) this.showLine(hottest);
    else this.say("This program has no source lines.");
    if (this.tabs.length) this.showStage(this.tabs[0].dataset.stage);
  }

  say(remark) {
    this.remark.textContent = remark;
    this.remark.hidden = !remark;
  }

  showFile(file) {
    const { text, remark, path } = this.sources[file];
    const lines = text ? text.replace(/\n$/, "").split("\n") : [];
    const keyAt = (index) => `${file}:${index + 1}`;
    const rows = lines.map((each, at) => [each, keyAt(at) in this.shares ? keyAt(at) : ""]);
    const elements = fill(this.source, rows);
    elements.forEach((row, at) => {
      const share = 100 * this.shares[keyAt(at)];
      if (!share) return;
      row.style.setProperty("--share", `${share}%`);
      row.title = `Its kernels take ${share.toFixed(1)}% of the time`;
    });
    [this.file, this.files.value, this.files.title] = [file, file, path];
    this.say(remark);
    this.mark(this.source);
    const first = elements.findIndex((row) => row.dataset.lines);
    reveal(this.source, first + 1);
  }

  showLine(key) {
    const [file, line] = key.split(":").map(Number);
    if (file !== this.file) this.showFile(file);
    reveal(this.source, line);
  }

  showStage(stage) {
    for (const tab of this.tabs) tab.ariaPressed = tab.dataset.stage === stage;
    fill(this.ir, this.stages[stage]);
    this.matches = this.mark(this.ir);
    this.goTo(0);
  }

  // Highlights the rows in `part` that share a line with the choice, and returns them.
  mark(part) {
    return [...part.querySelectorAll(".row[data-lines], tr[data-lines]")].filter((row) =>
      row.classList.toggle("chosen", keysOf(row).some((key) => this.chosen.includes(key))),
    );
  }

  choose(element) {
    this.chosen = keysOf(element);
    if (this.chosen.length && !this.source.contains(element)) this.showLine(this.chosen[0]);
    const marked = this.mark(this.section);
    this.matches = marked.filter((row) => this.ir.contains(row));
    this.goTo(Math.max(0, this.matches.indexOf(element)));
    if (!element.closest("tr")) marked.find((x) => x.matches("tr"))?.scrollIntoView({ block: "center" });
  }

  goTo(position) {
    const count = this.matches.length;
    this.current?.classList.remove("current");
    this.current = this.matches[position % count];
    this.next.hidden = !count;
    if (!count) return;
    this.current.classList.add("current");
    this.next.textContent = `${(position % count) + 1} of ${count} ↓`;
    reveal(this.ir, Number(this.current.dataset.number));
  }
}

const opened = new Set();

async function route() {
  const sections = [...document.querySelectorAll("section")];
  const shown = sections.find((each) => `#${each.id}` === location.hash) ?? sections[0];
  for (const section of sections) section.hidden = section !== shown;
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === `#${shown.id}` ? "page" : null;
  }
  const packed = shown.querySelector("script");
  if (packed && !opened.has(shown)) {
    opened.add(shown);
    new ProgramView(shown, await unpacked(packed.textContent));
  }
}

addEventListener("hashchange", route);
route();
