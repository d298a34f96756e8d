// A candidate's code: its diff against the parent, and its source to read, copy or download.

const CONTEXT_LINES = 3;

/** A candidate has its `code`, or `edits`: each replaces the parent's lines from `start` up to `end`. */
function linesOf(node) {
  if (!node.edits) return node.code.split("\n");
  const before = linesOf(node.idea.parent);
  const parts = node.edits.map(([start, , added], place) => [
    before.slice(node.edits[place - 1]?.[1] ?? 0, start),
    added,
  ]);
  return [parts, before.slice(node.edits.at(-1)?.[1] ?? 0)].flat(3);
}

function diffLines(node) {
  const before = linesOf(node.idea.parent);
  const spans = (tone, sign, lines) => lines.map((line) => el("span", { class: tone }, sign + line));
  function unchanged(from, to) {
    const [head, tail] = [from > 0 ? CONTEXT_LINES : 0, to < before.length ? CONTEXT_LINES : 0];
    const hidden = to - from - head - tail;
    if (hidden < 2) return spans("", " ", before.slice(from, to));
    return [
      spans("", " ", before.slice(from, from + head)),
      el("span", { class: "soft" }, `⋯ ${count(hidden)} unchanged lines`),
      spans("", " ", before.slice(to - tail, to)),
    ];
  }
  const hunks = node.edits.map(([start, end, added], place) => [
    unchanged(node.edits[place - 1]?.[1] ?? 0, start),
    spans("removed", "-", before.slice(start, end)),
    spans("added", "+", added),
  ]);
  return [hunks, unchanged(node.edits.at(-1)[1], before.length)];
}

/** Ctrl+A in it selects its text, not the page. */
function codeBlock(attributes, ...children) {
  function keydown(event) {
    if (!(event.ctrlKey || event.metaKey) || event.key.toLowerCase() !== "a") return;
    event.preventDefault();
    getSelection().selectAllChildren(event.currentTarget);
  }
  return el("pre", { ...attributes, tabindex: 0, keydown }, children);
}

function sourceButtons(source, fileName, whenRefused) {
  const said = el("span", { class: "soft", role: "status" });
  async function copy() {
    try {
      await navigator.clipboard.writeText(source);
      said.textContent = "Copied ";
    } catch {
      // A page that is served over plain HTTP has no clipboard.
      getSelection().selectAllChildren(whenRefused());
      said.textContent = "Press Ctrl+C ";
    }
  }
  function download() {
    const href = URL.createObjectURL(new Blob([source], { type: "text/x-python" }));
    el("a", { href, download: fileName.replace(/[^\p{L}\p{N}.-]+/gu, "_") }).click();
    URL.revokeObjectURL(href);
  }
  return el("span", {}, said, action("Copy source", copy), action("Download", download));
}

function codeView(node, problem, steps) {
  if (node.left_out) return notice("Its code is left out at this size. The dataset's attempts config has it.");
  if (node.code == null && !node.edits) return note("The reply held no code.");
  const source = linesOf(node).join("\n");
  const body = codeBlock({ id: "code" });
  const views = [
    node.edits && ["Diff against the parent", () => (node.edits.length ? diffLines(node) : "The same text.")],
    ["Source", () => source],
  ].filter(Boolean);
  const choice = tabs(views, (view) => {
    body.replaceChildren();
    fill(body, {}, [view()]);
  });
  const showSource = () => (choice.lastChild.click(), body);
  return [
    el("div", { class: "row" }, choice, steps, sourceButtons(source, `${problem.name}-${node.id}.py`, showSource)),
    node.scrubbed && notice("A key, home folder or host name was taken out, so this is not the very text that was judged."),
    body,
  ];
}
