// One problem: speedup by round, its searches as trees, and the chosen candidate.

const OPEN_SEARCHES = 4;
const ROUND_GAP = 22; // as .tree has it
const authorName = ([kind, name]) => ({ rules: "the built-in rules", sweep: "a sweep" })[kind] ?? `${name} (${kind})`;
const speedupOf = (node) => node.timing?.eager.median;

function problemView(problem, { code, nodes, ideas, why_best }, board) {
  const [panel, codeCard] = [card("node"), card("source")];
  let chosen = null;
  function show(node) {
    chosen?.button.setAttribute("aria-pressed", false);
    (chosen = node).button.setAttribute("aria-pressed", true);
    const toCode = action("Code ↓", () => codeCard.scrollIntoView());
    const bar = el("div", { class: "row" }, pathSteps(node, path, stepWithin(panel)), toCode);
    panel.replaceChildren(el("div", {}, bar, nodeView(node, choose)));
    codeCard.replaceChildren(el("div", {}, codeView(node, problem, pathSteps(node, path, stepWithin(codeCard)))));
  }
  function choose(node, place = panel) {
    show(node);
    remember({ candidate: node.id });
    const { top } = place.getBoundingClientRect();
    if (top < 0 || top > innerHeight / 2 || place === codeCard) place.scrollIntoView();
  }
  /** The buttons are made anew for each candidate, so the focus is handed on. */
  const stepWithin = (place) => (node, name) => {
    choose(node, place);
    const enabled = (selector) => place.querySelector(`${selector}:enabled`);
    (enabled(`[name=${name}]`) ?? enabled("[name]"))?.focus({ preventScroll: true });
  };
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
  const path = nodes.filter((node) => node.winning);
  const wanted = address().candidate;
  const linked = nodes.find((node) => node.id === wanted);
  if (nodes.length) show(linked ?? best ?? nodes[0]);

  const facts = [
    `${board.hardware}, ${board.mode} mode`,
    problem.level != null && `level ${problem.level}`,
    best ? `best ${times(problem.eager)} over eager PyTorch, in round ${problem.round}` : problem.idea,
    problem.doubt && words(problem.doubt),
    `${problem.verified} of ${problem.candidates} candidates verified`,
    problem.variants > 0 && `${count(problem.variants)} variants from sweeps`,
    ...Object.entries(problem.varying).map(([name, [low, high]]) => `${name} from ${count(low)} to ${count(high)}`),
    problem.worst_size != null && `${times(problem.worst_size)} at its worst size`,
    problem.variant_note,
  ];
  const back = el("a", { href: addressWith({ problem: null, candidate: null }) }, "← Overview");
  const source = el("details", { class: "card" }, el("summary", {}, "The problem"), codeBlock({}, code));
  const winnerFirst = [...searches].sort((a, b) => b.includes(best?.idea) - a.includes(best?.idea));
  const trees = winnerFirst.map((search, place) => searchView(search, place < OPEN_SEARCHES));
  return [
    el(
      "div",
      {},
      el("div", { class: "row" }, el("h1", {}, problem.name), back),
      el("p", { class: "soft" }, facts.filter(Boolean).join(" · ")),
    ),
    wanted && !linked && notice("The candidate that this link names is not in this report."),
    why_best && whyBest(why_best, nodes[why_best.fastest], choose),
    el(
      "div",
      { class: "split" },
      el("div", { class: "stack" }, best && roundsCard(problem, searches, choose), trees, source),
      nodes.length > 0 && panel,
    ),
    nodes.length > 0 && codeCard,
  ];
}

const WHY_NOT_THE_FASTEST = {
  rechecked: "was measured only once, and the fastest of many first measurements is partly luck",
  sure_lead: "was measured with so much noise that it may not beat PyTorch at all",
  current_checks: "was judged before release 0.2's checks",
};

function whyBest({ lacks }, fastest, choose) {
  const link = candidateLink(`the one at ${times(speedupOf(fastest))}`, fastest, choose);
  return el("p", { class: "soft", id: "why-best" }, "★ is not the fastest shown: ", link, ` ${WHY_NOT_THE_FASTEST[lacks]}.`);
}

function nodeButton(node, choose) {
  const speedup = speedupOf(node);
  const tone = speedup == null ? "bad" : speedup > 1 ? "good" : "";
  const failure = node.first_speedup == null ? words(node.status) : "failed recheck";
  const hint = node.tuned && { title: node.tuned };
  const label = [node.best && "★ ", node.repairs && "↻ ", speedup == null ? failure : times(speedup)];
  return el(
    "button",
    { class: `node ${tone} ${node.winning ? "winning" : ""}`, "data-id": node.id, ...hint, click: () => choose(node) },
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
          svg("title", {}, `${times(speedupOf(node))} ${node.tuned ?? node.idea.text}`),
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
      { class: `idea ${idea.is_sweep ? "sweep" : ""} ${idea.winning ? "winning" : ""}` },
      text,
      idea.nodes.map((node) => node.button),
    );
    // A sweep stands right below the idea whose kernel it tunes.
    const members = (columns[idea.round] ??= []);
    members.splice(idea.is_sweep ? members.indexOf(idea.parent?.idea) + 1 : members.length, 0, idea);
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
    const linked = ideas.filter((idea) => idea.parent?.idea.box && !idea.is_sweep).sort((a, b) => a.winning - b.winning);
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
