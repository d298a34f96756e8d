// One problem: speedup by round, its searches as trees, and the chosen candidate. Then the page's start.

const OPEN_SEARCHES = 4;
const ROUND_GAP = 22; // as .tree has it
const authorName = ([kind, name]) => (kind === "rules" ? "the built-in rules" : `${name} (${kind})`);
const speedupOf = (node) => node.timing?.eager.median;

function problemView(problem, { code, nodes, ideas }, boardNumber) {
  const panel = card("node");
  let chosen = null;
  function choose(node) {
    chosen?.button.setAttribute("aria-pressed", false);
    (chosen = node).button.setAttribute("aria-pressed", true);
    panel.replaceChildren(el("div", {}, nodeView(node, choose)));
    panel.scrollTop = 0;
  }
  const searches = [];
  for (const idea of ideas) {
    Object.assign(idea, { nodes: [], parent: nodes[idea.parent] });
    (searches[idea.search] ??= []).push(idea);
  }
  for (const node of nodes) {
    Object.assign(node, { idea: ideas[node.idea], repairs: nodes[node.repairs] });
    node.idea.nodes.push(node);
    node.button = nodeButton(node, choose);
  }
  const best = nodes.find((node) => node.best);
  if (nodes.length) choose(best ?? nodes[0]);

  const facts = [
    problem.level != null && `level ${problem.level}`,
    best ? `best ${times(problem.eager)} over eager PyTorch, in round ${problem.round}` : problem.idea,
    problem.doubt && words(problem.doubt),
    `${problem.verified} of ${problem.candidates} candidates verified`,
    problem.variant_note,
  ];
  const back = el("a", { href: `#${boardNumber}` }, "← Overview");
  const source = el("details", { class: "card" }, el("summary", {}, "The problem"), el("pre", {}, code));
  const winnerFirst = [...searches].sort((a, b) => b.includes(best?.idea) - a.includes(best?.idea));
  const trees = winnerFirst.map((search, place) => searchView(search, place < OPEN_SEARCHES));
  return [
    el(
      "div",
      {},
      el("div", { class: "row" }, el("h1", {}, problem.name), back),
      el("p", { class: "soft" }, facts.filter(Boolean).join(" · ")),
    ),
    el(
      "div",
      { class: "split" },
      el("div", { class: "stack" }, best && roundsCard(problem, searches, choose), trees, source),
      nodes.length > 0 && panel,
    ),
  ];
}

function nodeButton(node, choose) {
  const speedup = speedupOf(node);
  const tone = speedup == null ? "bad" : speedup > 1 ? "good" : "";
  const label = [node.best && "★ ", node.repairs && "↻ ", speedup == null ? words(node.status) : times(speedup)];
  return el(
    "button",
    { class: `node ${tone} ${node.winning ? "winning" : ""}`, "data-id": node.id, click: () => choose(node) },
    label,
  );
}

function roundsCard(problem, searches, choose) {
  const verified = searches.map((ideas) => ideas.flatMap((idea) => idea.nodes).filter(speedupOf));
  const rounds = Array.from({ length: problem.last_round + 1 }, (_, round) => round);
  const labelled = rounds.filter((round) => round % Math.ceil(rounds.length / 12) === 0);
  const across = {
    place: (round) => (round + 0.5) / rounds.length,
    ticks: labelled.map((value) => ({ value, label: `round ${value}` })),
  };
  const draw = (point) =>
    verified.map((nodes, search) => {
      const soFar = rounds.map((round) => [
        round,
        nodes.reduce((top, node) => (node.idea.round <= round ? Math.max(top, speedupOf(node)) : top), 0),
      ]);
      const points = soFar.filter(([, top]) => top).map(([round, top]) => point(round, top));
      const dots = nodes.map((node, place) => {
        const [cx, cy] = point(node.idea.round + (node.winning ? 0 : ((place % 5) - 2) * 0.04), speedupOf(node));
        const look = node.winning
          ? { r: 5.5, fill: "var(--win)" }
          : { r: 3.5, fill: seriesColour(search * 2), opacity: 0.55 };
        return svg(
          "circle",
          { cx, cy, ...look, click: () => choose(node) },
          svg("title", {}, `${times(speedupOf(node))} ${node.idea.text}`),
        );
      });
      return [svg("polyline", { stroke: seriesColour(search * 2), points: points.join(" ") }), dots];
    });
  return card(
    "by-round",
    "Speedup by round",
    chart("Speedup by round", [820, 190], across, speedupAxis(verified.flat().map(speedupOf)), draw),
    note("A line is a search's best so far. Amber marks the winning path, ★ the best kernel, ↻ a repair."),
  );
}

/** A column for each round and a box for each idea, which holds the candidates written for it. */
function searchView(ideas, open) {
  const columns = [];
  for (const idea of ideas) {
    idea.winning = idea.nodes.some((node) => node.winning);
    const text = el("p", { title: idea.text }, idea.text);
    idea.box = el(
      "div",
      { class: `idea ${idea.winning ? "winning" : ""}` },
      text,
      idea.nodes.map((node) => node.button),
    );
    (columns[idea.round] ??= []).push(idea);
  }
  const edges = svg("svg");
  const column = (members, round) =>
    el(
      "div",
      { class: "round" },
      el("span", { class: "soft" }, `round ${round}`),
      members.map((idea) => idea.box),
    );
  const tree = el("div", { class: "tree" }, edges, columns.map(column));
  new ResizeObserver(() => {
    const linked = ideas.filter((idea) => idea.parent?.idea.box).sort((a, b) => a.winning - b.winning);
    edges.replaceChildren(...linked.map((idea) => edge(idea, tree.getBoundingClientRect())));
  }).observe(tree);
  const number = ideas[0].search;
  const title = el("summary", {}, swatch(seriesColour(number * 2)), `Search ${number + 1}`);
  return el("details", { class: "card", ...(open && { open: "" }) }, title, tree);
}

function edge(idea, frame) {
  const [box, from, to] = [idea.parent.idea.box, idea.parent.button, idea.box].map((one) =>
    one.getBoundingClientRect(),
  );
  const [x1, y1] = [box.right - frame.left, from.top + from.height / 2 - frame.top];
  const [x2, y2] = [to.left - frame.left, to.top + to.height / 2 - frame.top];
  const bend = (xa, ya, xb, yb) => `C${xa + 20} ${ya} ${xb - 20} ${yb} ${xb} ${yb}`;
  // An edge that skips rounds runs above their boxes: behind them, it would seem to lead through them.
  const lane = idea.box.parentNode.querySelector(".idea").getBoundingClientRect().top - frame.top - 4;
  const skips = idea.box.parentNode.previousSibling !== idea.parent.idea.box.parentNode;
  const way = skips
    ? `${bend(x1, y1, x1 + ROUND_GAP, lane)}H${x2 - ROUND_GAP}${bend(x2 - ROUND_GAP, lane, x2, y2)}`
    : bend(x1, y1, x2, y2);
  return svg("path", { class: idea.winning ? "winning" : "", d: `M${x1} ${y1}${way}` });
}

function nodeView(node, choose) {
  const { idea, timing } = node;
  const link = (label, other) =>
    other && [" · ", el("a", { href: "#", click: (event) => (event.preventDefault(), choose(other)) }, label)];
  const gain = timing && idea.parent?.timing && speedupOf(node) / speedupOf(idea.parent);
  const verdict = [
    node.status,
    node.precision,
    timing && `${figure(timing.candidate_ms)} ms`,
    gain && `${times(gain)} its parent`,
  ];
  return [
    el(
      "div",
      { class: "soft" },
      `round ${idea.round} · ${words(idea.category)} · by ${authorName(node.author)}`,
      link("parent", idea.parent),
      link("the failure it repairs", node.repairs),
    ),
    el("p", { class: "text" }, idea.text),
    el("h2", { class: timing ? "good" : "bad" }, verdict.filter(Boolean).join(" · ")),
    node.detail && el("pre", { class: "detail" }, node.detail),
    timing && timingTable(timing),
    note(remarks(node).join(" ")),
    node.kernels.length > 0 && kernelsTable(node.kernels),
    codeView(node),
  ];
}

function timingTable(timing) {
  const row = (label, { baseline_ms, median, low, high }) => [
    label,
    figure(baseline_ms),
    times(median),
    `${low.toFixed(2)} to ${high.toFixed(2)}`,
  ];
  return table(
    ["against", "ms", "speedup", "95% interval"],
    BASELINES.filter(([, key]) => timing[key]).map(([label, key]) => row(label, timing[key])),
  );
}

function kernelsTable(kernels) {
  const row = (one) => [
    el("span", { title: one.name, class: one.own ? "" : "soft" }, one.name),
    one.own ? "yes" : "no",
    one.calls,
    figure(one.ms),
    count(one.registers),
    count(one.spill_bytes),
  ];
  return el(
    "details",
    { id: "kernels" },
    el("summary", {}, "Time by kernel"),
    table(["kernel", "own", "calls", "ms", "registers", "spilt bytes"], kernels.map(row)),
  );
}

function remarks(node) {
  return [
    node.first_speedup != null && `Measured again; the first verdict gave ${times(node.first_speedup)}.`,
    node.own_kernel_share != null && `Its own kernels take ${percent(node.own_kernel_share)} of the time.`,
    node.errors &&
      `RMS error ${node.errors.rms.toExponential(1)} (PyTorch's ${node.errors.pytorch_rms.toExponential(1)}).`,
    node.timing?.below_floor && "Its time is below the memory-bandwidth floor.",
    node.stale_buffers.length > 0 && `Stale buffers: ${node.stale_buffers.join(", ")}.`,
    node.sanitizer && `compute-sanitizer: ${node.sanitizer}.`,
    `Candidate ${node.id}.`,
  ].filter(Boolean);
}

function codeView({ diff, code, left_out }) {
  if (left_out)
    return el(
      "p",
      { class: "notice" },
      "Its diff is left out at this size. The dataset's attempts config has its code.",
    );
  const tones = { "+": "added", "-": "removed", "@": "soft" };
  const diffLines = () => diff.split("\n").map((line) => el("span", { class: tones[line[0]] ?? "" }, line));
  const views = [
    diff != null && ["Diff against the parent", () => (diff ? diffLines() : "The same text as its parent.")],
    code != null && ["Source", () => code],
  ].filter(Boolean);
  const body = el("pre", { id: "code" });
  return (
    views.length > 0 && [
      el(
        "p",
        {},
        tabs(views, (view) => body.replaceChildren(...[view()].flat())),
      ),
      body,
    ]
  );
}

/** The address is "#board/problem", so the browser's back button and links to a problem work. */
async function start() {
  const report = await unpack("overview");
  const authors = report.authors.map(authorName);
  const about = [
    report.runs.join(", "),
    authors.length > 0 && `kernels by ${authors.join(", ")}`,
    `version ${report.version}`,
  ];
  document.getElementById("about").textContent = about.filter(Boolean).join(" · ");
  document.title = `${report.runs.join(", ")} · kernelgrove`;
  const overviews = new Map();
  let overviewScroll = 0;
  async function show() {
    const address = location.hash;
    const [boardPart, treePart] = address.slice(1).split("/");
    const board = report.boards[Number(boardPart)] ?? report.boards[0];
    const problem = board?.problems.find((one) => String(one.tree) === treePart);
    if (document.getElementById("problems")) overviewScroll = scrollY;
    if (!overviews.has(board)) overviews.set(board, overviewView(report, board));
    const view = problem
      ? problemView(problem, await unpack(`tree-${problem.tree}`), report.boards.indexOf(board))
      : overviews.get(board);
    if (address !== location.hash) return;
    document.querySelector("main").replaceWith(el("main", {}, view));
    const choice = document.querySelector("h1 select");
    if (choice) choice.selectedIndex = report.boards.indexOf(board);
    scrollTo(0, problem ? 0 : overviewScroll);
  }
  addEventListener("hashchange", show);
  await show();
}
start();
