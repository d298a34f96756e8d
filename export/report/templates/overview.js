// The first screen: scores, the funnel, and which ideas pay.

const BASELINES = [
  ["eager PyTorch", "eager"],
  ["PyTorch at the same precision", "same_precision"],
  ["torch.compile", "compiled"],
];

function overviewView(report, board) {
  const notices = [
    report.unjudged > 0 && `Candidates that still wait for a verdict, and are not shown: ${count(report.unjudged)}.`,
    report.left_out > 0 &&
      `To keep this page small, the code of ${count(report.left_out)} failed or slower candidates is left out. ` +
        "Every idea and verdict is here, and all the code of each winning path.",
    report.older_checks > 0 &&
      `${count(report.older_checks)} verified candidates were judged before release 0.2's checks, and timed on the ` +
        "problem's own draw alone. To verify them again, import the run's dataset into a new run, and report on both.",
  ].map((text) => text && notice(text));
  if (!board) return [el("h1", {}, "No problem has been started yet"), notices];
  const title = (one) => `${one.hardware}, ${one.mode} mode`;
  const options = report.boards.map((one) => el("option", one === board ? { selected: "" } : {}, title(one)));
  function change(event) {
    const { hardware, mode } = report.boards[event.target.selectedIndex];
    location.hash = addressWith({ hardware, mode, problem: null, candidate: null });
  }
  const scope = report.boards.length > 1 ? ", on all hardware" : "";
  return [
    el("h1", {}, options.length > 1 ? el("select", { change, "aria-label": "Hardware" }, options) : title(board)),
    notices,
    tiles(board),
    scoresCard(board),
    el(
      "div",
      { class: "grid" },
      card("funnel", `From requests to dataset rows${scope}`, bars(report.funnel, "good"), spendingTable(report)),
      categoriesCard(board),
    ),
    el(
      "div",
      { class: "grid" },
      card(
        "rounds",
        "The round in which each best kernel appeared",
        bars(
          board.rounds.map((n, i) => [`round ${i}`, n]),
          "good",
        ),
      ),
      card("failures", "Failures by status", board.failures.length ? bars(board.failures, "bad") : note("None.")),
    ),
    problemsCard(board),
  ];
}

function tiles({ problems, scores }) {
  const all = scores.eager.at(-1);
  const sure = problems.filter((problem) => problem.eager && !problem.doubt).length;
  const [verified, judged] = ["verified", "candidates"].map((key) => total(problems.map((problem) => problem[key])));
  const figures = [
    [`${all.speedups.length} of ${all.problems}`, "problems have a verified kernel"],
    [count(sure), "beat PyTorch, measured twice"],
    [times(all.mean), "geometric mean speedup"],
    [times(all.speedups.at(-1)), "the largest speedup"],
    [count(verified), `of ${count(judged)} candidates verified`],
  ];
  const tile = ([value, label]) => el("div", { class: "card soft" }, el("b", { class: "good" }, value), label);
  return el("div", { class: "tiles" }, figures.map(tile));
}

function scoresCard(board) {
  const body = el("div", { class: "grid" });
  const choice = tabs(BASELINES, (baseline) => body.replaceChildren(...scoresOf(board, baseline)));
  return card(
    "scores",
    null,
    el("div", { class: "row" }, el("h2", {}, "fast_p: the share of problems with a speedup over p"), choice),
    body,
  );
}

function scoresOf(board, baseline) {
  const levels = board.scores[baseline];
  const measured = levels.at(-1).speedups;
  if (!measured.length) return [note("No kernel was timed against this baseline.")];
  const colour = (level, index) => (level.level === "all" ? "var(--ink)" : seriesColour(index));
  const across = speedupAxis(measured);
  const up = {
    place: (share) => share,
    ticks: [0, 0.25, 0.5, 0.75, 1].map((value) => ({ value, label: percent(value), line: "rule" })),
  };
  const curves = chart("fast_p by level", [640, 230], across, up, (point) =>
    levels.map((level, index) => {
      const share = (passed) => (level.speedups.length - passed) / level.problems;
      const steps = level.speedups.flatMap((p, passed) => [point(p, share(passed)), point(p, share(passed + 1))]);
      return svg("polyline", {
        stroke: colour(level, index),
        points: [point(across.low, share(0)), ...steps].join(" "),
      });
    }),
  );
  const head = ["", "problems", ...levels[0].fast.map(([p]) => `fast_${p}`), "geometric mean", "over all problems"];
  const rows = levels.map((level, index) => [
    [swatch(colour(level, index)), level.level],
    count(level.problems),
    ...level.fast.map(([, share]) => percent(share)),
    times(level.mean),
    times(level.mean_of_all),
  ]);
  const untimed = board.scores.eager.at(-1).speedups.length - measured.length;
  const method =
    "The geometric mean is over each problem's best kernel. Over all problems, a missing or slower kernel counts as 1×." +
    (untimed ? ` ${count(untimed)} best kernels were not timed against this baseline, and count as missing.` : "");
  return [curves, el("div", {}, table(head, rows), note(method))];
}

function spendingTable({ spending, device, tokens_estimated }) {
  const names = { tokens: tokens_estimated ? "tokens, estimated" : "tokens", cost: "cost", device_seconds: `${device} seconds` };
  const rows = Object.entries(names).map(([key, name]) => [name, ...spending[key].map(figure)]);
  return el("p", {}, table(["", "in all", "per kept row"], rows));
}

function categoriesCard({ categories }) {
  const rows = categories.map((one) => [
    words(one.name),
    count(one.ideas),
    `${count(one.paid)} (${percent(one.paid / one.ideas)})`,
    times(one.gain),
    count(one.winning),
  ]);
  return card(
    "categories",
    "Which ideas pay",
    rows.length > 0 && table(["category", "ideas tried", "paid", "median gain", "on winning paths"], rows),
    note(
      rows.length
        ? "An idea pays when one of its kernels beats its parent beyond the noise."
        : "No idea has been judged yet.",
    ),
  );
}
