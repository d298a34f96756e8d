// The overview's list of problems, with its filter and its order.

const COLUMNS = {
  name: "problem",
  level: "level",
  eager: "over eager",
  own_draw: "own draw",
  compiled: "over compile",
  precision: "precision",
  round: "round",
  verified: "verified",
  idea: "the idea that gave it",
};
const TEXT_COLUMNS = ["name", "precision", "idea"];
const MARKS = { win: ["good", "▲"], loss: ["bad", "▼"], tie: ["soft", "≈"] };
const PRECISION_NAMES = { float16: "fp16 half", bfloat16: "bf16", fp32: "float32", reduced: "tf32" };

const termsOf = (text) => text.toLowerCase().match(/[\p{L}\p{N}]+/gu) ?? [];

/** Each word must occur somewhere, however it is joined: "layer norm" and "layernorm" both find `5_layer_norm`. */
function matches(problem, filter) {
  const { name, level, precision, doubt, idea } = problem;
  const parts = [name, level != null && `level ${level}`, precision, PRECISION_NAMES[precision], doubt];
  const text = [...parts.filter(Boolean).map((part) => termsOf(part).join("")), ...termsOf(idea)].join(" ");
  return termsOf(filter.replace(/level\s+/gi, "level")).every((term) => text.includes(term));
}

/** `order` is a column's key, with a minus for falling. What has no value comes last either way. */
function sorted(problems, order) {
  const key = order.replace("-", "");
  if (!Object.hasOwn(COLUMNS, key)) return problems;
  const rising = (a, b) => (TEXT_COLUMNS.includes(key) ? a.localeCompare(b, "en", { numeric: true }) : a - b);
  const sign = order.startsWith("-") ? -1 : 1;
  return [...problems].sort(({ [key]: a }, { [key]: b }) =>
    a == null || b == null ? (a == null) - (b == null) : sign * rising(a, b),
  );
}

function marked(problem, baseline) {
  const outcome = problem.outcomes[baseline];
  if (!outcome) return times(null);
  const [tone, mark] = MARKS[outcome];
  return el("span", { class: tone, title: outcome }, `${times(problem[baseline])} ${mark}`);
}

function problemsCard({ problems, hardware, mode }) {
  const input = () => (remember({ filter: filter.value }), show());
  const filter = el("input", { type: "search", placeholder: "Filter", "aria-label": "Filter the problems", input });
  filter.value = address().filter ?? "";
  function sortBy(key) {
    const [first, second] = TEXT_COLUMNS.includes(key) ? [key, `-${key}`] : [`-${key}`, key];
    remember({ sort: address().sort === first ? second : first });
    show();
  }
  // The head is made once, so that a button keeps the keyboard's focus.
  const buttons = Object.entries(COLUMNS).map(([key, label]) => el("button", { click: () => sortBy(key) }, label));
  const list = table(buttons, []);
  const shown = el("span", { class: "soft", role: "status" });
  const cells = (one) => [
    el("a", { href: addressWith({ hardware, mode, problem: one.id, candidate: null }), title: one.name }, one.name),
    one.level ?? "–",
    marked(one, "eager"),
    times(one.own_draw),
    marked(one, "compiled"),
    one.precision ?? "–",
    one.round ?? "–",
    `${one.verified} of ${one.candidates}`,
    el("span", { title: one.idea }, one.doubt && el("i", { class: "soft" }, `(${words(one.doubt)}) `), one.idea),
  ];
  function show() {
    const order = address().sort ?? "";
    Object.keys(COLUMNS).forEach((key, place) => {
      const direction = order === key ? "ascending" : order === `-${key}` ? "descending" : "none";
      buttons[place].parentNode.setAttribute("aria-sort", direction);
    });
    const found = sorted(problems, order).filter((one) => matches(one, filter.value));
    list.tBodies[0].replaceChildren(...found.map((one) => tableRow("td", cells(one))));
    shown.textContent = filter.value ? `${found.length} of ${problems.length} match ` : "";
  }
  show();
  return card(
    "problems",
    null,
    el("div", { class: "row" }, el("h2", {}, "Problems"), el("span", {}, shown, filter)),
    list,
    note(
      "▲ faster and ▼ slower beyond the noise; ≈ within it. A speedup is the lowest on the problem's own draw " +
        "of inputs and on ordinary data; “own draw” is the former alone, over eager PyTorch.",
    ),
  );
}
