// The review page. All HTML comes from the server's templates, and a part is replaced only when it has changed.

const POLL_MS = 1500;
// A pair must have been on show for this long before it can be voted on.
const LOOK_MS = 600;
const byId = (id) => document.getElementById(id);
const token = new URLSearchParams(location.search).get("token");
const sides = [byId("left"), byId("right")];
const remarkBox = document.querySelector("#remark textarea");
const filled = new WeakMap();
let state = { choices: [], pairs: [] };
let latestRefresh = 0;
let choosing = false;
let toastTimer;
let lookTimer;
let seen = false;

async function request(route, body) {
  const options = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(`${route}?token=${encodeURIComponent(token)}`, options).catch(() => {
    throw new Error("The server does not answer. Is `rewardsmith review` still running?");
  });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

function toast(text, tone = "good") {
  Object.assign(byId("toast"), { textContent: text, className: tone, hidden: false });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (byId("toast").hidden = true), tone === "bad" ? 8000 : 3000);
}

// Whether the server accepted it.
async function send(route, body = {}) {
  try {
    await request(route, body);
  } catch (error) {
    toast(error.message, "bad");
    return false;
  }
  await refresh();
  return true;
}

function fill(element, html) {
  if (filled.get(element) === html) return false;
  const scrolled = element.querySelector("[data-scrolls]")?.scrollTop ?? 0;
  filled.set(element, html);
  element.innerHTML = html;
  element.querySelector("[data-scrolls]")?.scrollTo(0, scrolled);
  return true;
}

async function refresh() {
  const turn = ++latestRefresh;
  try {
    const fresh = await request("state");
    // An answer that was overtaken by a later one would undo what that showed.
    if (turn !== latestRefresh) return;
    const before = state;
    state = fresh;
    for (const [id, html] of Object.entries(state.parts)) fill(byId(id), html);
    if (JSON.stringify(before.choices) !== JSON.stringify(state.choices)) listChoices();
    if (before.busy && !state.busy && unseenPairs().length) toast("“Another pair” shows what is new.");
    markLeader();
    byId("skip").disabled = !unseenPairs().length;
    byId("lost").hidden = true;
  } catch (error) {
    Object.assign(byId("lost"), { textContent: error.message, hidden: false });
  }
}

async function poll() {
  if (!document.hidden && !choosing) await refresh();
  setTimeout(poll, POLL_MS);
}

const shownIds = () => sides.map((side) => side.dataset.id);
const isShown = (pair) => pair.every((id) => shownIds().includes(id));
const unseenPairs = () => state.pairs.filter((pair) => !isShown(pair));

function listChoices() {
  const ids = state.choices.map((choice) => choice.id);
  byId("nobody").hidden = ids.length > 0;
  for (const [index, side] of sides.entries()) {
    const select = side.querySelector("select");
    select.replaceChildren(...state.choices.map(({ id, label }) => new Option(label, id)));
    select.value = side.dataset.id;
    if (ids.includes(side.dataset.id)) continue;
    const other = sides[1 - index].dataset.id;
    show(side, [state.pairs[0]?.[index], ...ids].find((id) => id && id !== other));
  }
}

function markLeader() {
  for (const side of sides) side.querySelector(".leads").hidden = side.dataset.id !== state.leader;
}

// Voting opens a moment after both sides have their clips, and closes whenever either changes.
function openVoting() {
  const open = (may) => {
    seen = may;
    for (const button of all(".choose")) button.disabled = !may;
  };
  const [left, right] = shownIds();
  clearTimeout(lookTimer);
  open(false);
  if (left !== right && sides.every((side) => side.dataset.ready)) lookTimer = setTimeout(open, LOOK_MS, true);
}

function show(side, id) {
  side.hidden = !id;
  if (side.dataset.id === (id ?? "")) return;
  side.querySelector("select").value = side.dataset.id = id ?? "";
  side.dataset.ready = "";
  fill(side.querySelector(".pane"), "");
  markLeader();
  openVoting();
  if (id) loadPane(side, id);
}

async function loadPane(side, id, again = false) {
  let pending = true;
  try {
    const pane = await request("pane", { id, again });
    if (side.dataset.id !== id) return;
    pending = pane.pending;
    const kind = document.querySelector(".switch [aria-pressed=true]").dataset.kind;
    if (fill(side.querySelector(".pane"), pane.html)) showKind(byId("compare"), kind);
    side.dataset.ready = pending ? "" : "yes";
    openVoting();
  } catch (error) {
    toast(error.message, "bad");
  }
  if (pending) setTimeout(() => side.dataset.id === id && loadPane(side, id), POLL_MS);
}

// A candidate that is already on show keeps its side, so that the same key goes on meaning it.
function showPair([first, second]) {
  const swapped = sides[1].dataset.id === first || sides[0].dataset.id === second;
  show(sides[0], swapped ? second : first);
  show(sides[1], swapped ? first : second);
}

function nextPair() {
  const following = state.pairs[(state.pairs.findIndex(isShown) + 1) % state.pairs.length];
  if (following) showPair(following);
}

async function choose(side) {
  if (choosing || !seen) return;
  const better = side.dataset.id;
  const worse = shownIds().find((id) => id !== better);
  const before = state.leader;
  choosing = true;
  side.classList.add("chosen");
  if (await send("prefer", { better, worse })) {
    const lead = state.leader ? ` ${state.leader} ${state.leader === before ? "still leads" : "now leads"}.` : "";
    toast(`You chose ${better} over ${worse}.${lead}${state.pairs.length ? "" : " It is above all the others."}`);
    nextPair();
    openVoting();
  }
  side.classList.remove("chosen");
  choosing = false;
}

const SEEK_SHARE = 0.02;
const KEYS = {
  arrowleft: () => choose(sides[0]),
  arrowright: () => choose(sides[1]),
  1: () => showKind(byId("compare"), "best"),
  2: () => showKind(byId("compare"), "typical"),
  3: () => showKind(byId("compare"), "worst"),
  n: nextPair,
  r: () => remarkBox.focus(),
  " ": togglePlay,
};

document.addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase();
  const seeking = { arrowleft: -SEEK_SHARE, arrowright: SEEK_SHARE }[key];
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (key === "escape") document.activeElement.blur();
  // Within a clip the arrows seek, and within a reward they scroll. They vote only from outside both.
  if (seeking && event.target.closest(".episode")) {
    event.preventDefault();
    event.stopPropagation();
    seekBy(seeking);
    return;
  }
  // These elements have their own use for the key.
  const owners = key === " " ? "textarea, select, button, summary, video" : `textarea, select${seeking ? ", .code, .log, .table" : ""}`;
  if (!KEYS[key] || event.repeat || event.target.closest(owners)) return;
  event.preventDefault();
  KEYS[key]();
}, true);

document.addEventListener("click", async (event) => {
  const button = event.target.closest("button");
  const side = button?.closest(".side");
  // After a click of the mouse, the keys go back to the page.
  if (event.detail) event.target.closest("button, summary")?.blur();
  // The second click of a double one would land on whatever has taken the button's place.
  if (!button || event.detail > 1) return;
  if (button.matches(".choose")) choose(side);
  else if (button.matches(".again")) loadPane(side, side.dataset.id, true);
  else if (button.matches("#skip")) nextPair();
  else if (button.dataset.show) {
    if (!shownIds().includes(button.dataset.show)) show(sides[1], button.dataset.show);
    byId("compare").scrollIntoView();
  } else if (button.dataset.post) {
    button.disabled = true;
    await send(button.dataset.post);
    button.disabled = false;
  }
});

for (const side of sides) {
  side.querySelector("select").addEventListener("change", (event) => {
    show(side, event.target.value);
    event.target.blur();
  });
}

byId("remark").addEventListener("submit", async (event) => {
  event.preventDefault();
  const text = remarkBox.value;
  if (!text.trim() || remarkBox.readOnly) return;
  remarkBox.readOnly = true;
  if (await send("remarks", { text })) {
    remarkBox.value = "";
    remarkBox.blur();
  }
  remarkBox.readOnly = false;
});

remarkBox.addEventListener("keydown", (event) => {
  if (event.key === "Escape") remarkBox.blur();
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  byId("remark").requestSubmit();
});

poll();
