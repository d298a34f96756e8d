// The address, and the view that it names. It holds ids, never positions, so a bookmark outlives a rewritten report.

const address = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

/** The current address with some parts changed; an empty one is dropped. */
function addressWith(changes) {
  const parts = Object.entries({ ...address(), ...changes }).filter(([, value]) => value);
  return `#${new URLSearchParams(parts)}`;
}

/** For a change within a view, which the back button should not have to undo. */
const remember = (changes) => history.replaceState(null, "", addressWith(changes));

async function viewOf(report, wanted) {
  const named = report.boards.find((one) => one.hardware === wanted.hardware && one.mode === wanted.mode);
  const board = named ?? report.boards[0];
  // A link to another kind of hardware must not open this one's figures.
  const problem = (named || !wanted.hardware) && board?.problems.find((one) => one.id === wanted.problem);
  const runs = `${report.runs.join(", ")} · kernelgrove`;
  if (problem) return [`${problem.name} · ${runs}`, problemView(problem, await unpack(`tree-${problem.tree}`), board)];
  const missing = wanted.problem || (wanted.hardware && !named);
  return [runs, [missing && notice("What this link names is not in this report."), overviewView(report, board)]];
}

async function start() {
  const report = await unpack("overview");
  const authors = report.authors.map(authorName);
  const about = [
    report.runs.join(", "),
    authors.length > 0 && `kernels by ${authors.join(", ")}`,
    `version ${report.version}`,
  ];
  document.getElementById("about").textContent = about.filter(Boolean).join(" · ");
  let overviewScroll = 0;
  let latest = 0;
  async function show() {
    const turn = ++latest;
    if (document.getElementById("problems")) overviewScroll = scrollY;
    const [title, view] = await viewOf(report, address());
    if (turn !== latest) return;
    document.title = title;
    document.querySelector("main").replaceWith(el("main", {}, view));
    scrollTo(0, document.getElementById("problems") ? overviewScroll : 0);
  }
  addEventListener("hashchange", show);
  await show();
}
start();
