// The chosen candidate: its verdict, its idea, and the way to its neighbours on the winning path.

function candidateLink(label, node, choose) {
  function click(event) {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    choose(node);
  }
  return el("a", { href: addressWith({ candidate: node.id }), click }, label);
}

function pathSteps(node, path, go) {
  if (!path.length) return el("span");
  const place = path.indexOf(node);
  const step = (label, name, to) => action(label, () => go(to, name), { name, ...(!to && { disabled: "" }) });
  if (place < 0) return step("★ To the best kernel", "best", path.at(-1));
  return el(
    "span",
    {},
    step("← Previous", "previous", path[place - 1]),
    el("span", { class: "soft" }, ` step ${place + 1} of ${path.length} `),
    step("Next →", "next", path[place + 1]),
  );
}

function nodeView(node, choose) {
  const { idea, timing } = node;
  const link = (label, other) => other && [" · ", candidateLink(label, other, choose)];
  const gain = timing && idea.parent?.timing && speedupOf(node) / speedupOf(idea.parent);
  const verdict = [
    words(node.status),
    node.precision,
    timing && `${figure(timing.candidate_ms)} ms`,
    gain && `${times(gain)} its parent`,
  ];
  return [
    el(
      "p",
      { class: "soft" },
      `round ${idea.round} · ${words(idea.category)} · by ${authorName(node.author)}`,
      link("parent", idea.parent),
      link("the failure it repairs", node.repairs),
    ),
    el("h2", { class: timing ? "good" : "bad" }, verdict.filter(Boolean).join(" · ")),
    !!node.detail && el("pre", { class: "detail" }, node.detail),
    timing && [timingTable(timing), sizesTable(timing), dataNote(timing)],
    note(remarks(node).join(" ")),
    node.kernels.length > 0 && kernelsTable(node.kernels),
    el("h3", {}, "The idea"),
    el("p", { class: "text" }, node.tuned ?? idea.text),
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

function sizesTable({ by_size }) {
  const row = ({ sizes, candidate_ms, eager, compiled }) => [
    Object.entries(sizes)
      .map(([name, size]) => `${name} ${count(size)}`)
      .join(", "),
    figure(candidate_ms),
    times(eager.median),
    times(compiled?.median),
  ];
  const head = ["the mean of these sizes", "ms", "over eager", "over torch.compile"];
  return by_size.length > 0 && el("div", { id: "by-size" }, table(head, by_size.map(row)));
}

function dataNote({ by_data }) {
  const name = (kind) => (kind === "own" ? "the problem's own draw" : words(kind));
  const figures = Object.entries(by_data).map(([kind, ratio]) => `${name(kind)} ${times(ratio.median)}`);
  return figures.length > 0 && el("p", { id: "by-data" }, `The lowest counts: ${figures.join(", ")}.`);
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
    node.first_speedup != null &&
      `${node.timing ? "Measured again" : "It failed when it was checked again"}; ` +
        `the first verdict gave ${times(node.first_speedup)}.`,
    node.timing && node.first_speedup == null && "Measured once.",
    node.timing && node.older_checks && "Judged before release 0.2's checks, on the problem's own draw alone.",
    node.own_kernel_share != null && `Its own kernels take ${percent(node.own_kernel_share)} of the time.`,
    node.errors &&
      `RMS error ${node.errors.rms.toExponential(1)} (PyTorch's ${node.errors.pytorch_rms.toExponential(1)}).`,
    node.timing?.below_floor && "Its time is below the memory-bandwidth floor.",
    node.stale_buffers.length > 0 && `Stale buffers: ${node.stale_buffers.join(", ")}.`,
    node.sanitizer && `compute-sanitizer: ${node.sanitizer}.`,
    `Candidate ${node.id}.`,
  ].filter(Boolean);
}
