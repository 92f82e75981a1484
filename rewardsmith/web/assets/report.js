// A link to a candidate opens it, and an open candidate plays its clip.

function reveal(hash) {
  const target = hash.startsWith("#c-") && document.getElementById(decodeURIComponent(hash.slice(1)));
  if (!target) return;
  target.open = target.closest(".round").open = true;
  target.scrollIntoView();
}

document.addEventListener("click", (event) => reveal(event.target.closest("a")?.getAttribute("href") ?? ""));
for (const candidate of all(".candidate")) {
  candidate.addEventListener("toggle", () => {
    if (candidate.open) all(".player", candidate).forEach((player) => showKind(player, "best"));
    else all("video", candidate).forEach((video) => video.pause());
  });
}
all(".lead .player").forEach((player) => showKind(player, "best"));

// In a large tree, start where the winner is.
for (const winner of all(".tree .winner")) {
  const tree = winner.closest(".tree");
  const { x, y } = winner.getBBox();
  tree.scrollTo(x - tree.clientWidth / 2 + 70, y - tree.clientHeight / 2 + 40);
}
reveal(location.hash);
