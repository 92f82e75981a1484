// Clips: a cursor that follows each video across its plots, and the switch between episodes.

const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const calm = matchMedia("(prefers-reduced-motion: reduce)").matches;
const parsed = new WeakMap();

function readingsOf(episode) {
  if (!parsed.has(episode)) {
    parsed.set(episode, {
      places: episode.dataset.places.split(" ").map(Number),
      outputs: all("output", episode).map((output) => [output, output.dataset.readings.split(" ")]),
    });
  }
  return parsed.get(episode);
}

function placeCursor(episode, share) {
  const { places, outputs } = readingsOf(episode);
  const index = Math.max(places.findLastIndex((place) => place <= share + 0.5 / episode.dataset.length), 0);
  episode.style.setProperty("--at", share);
  episode.querySelector(".step").textContent = Math.round(share * episode.dataset.length);
  for (const [output, readings] of outputs) output.textContent = readings[index] ?? "";
}

const following = new WeakSet();

// `timeupdate` comes only a few times a second, which would make the cursor jump.
function follow(video) {
  if (video.duration) placeCursor(video.closest(".episode"), video.currentTime / video.duration);
  if (video.paused || following.has(video)) return;
  following.add(video);
  requestAnimationFrame(() => {
    following.delete(video);
    follow(video);
  });
}

function play(video) {
  // A browser may refuse to start a video by itself. Its controls still work.
  video.play().catch(() => {});
}

function showEpisode(within, kind) {
  const episodes = all(".episode", within);
  const chosen = episodes.find((episode) => episode.dataset.kind === kind) ?? episodes[0];
  for (const episode of episodes) {
    const video = episode.querySelector("video");
    episode.hidden = episode !== chosen;
    video?.pause();
    if (episode.hidden) continue;
    placeCursor(episode, 0);
    if (!video) continue;
    video.preload = "auto";
    video.currentTime = 0;
    if (!calm) play(video);
  }
}

function showKind(player, kind) {
  for (const button of all(".switch button", player)) button.ariaPressed = button.dataset.kind === kind;
  const panes = all(".pane", player);
  for (const within of panes.length ? panes : [player]) showEpisode(within, kind);
}

function scrub(event) {
  const track = event.target.closest(".track");
  if (!track || !event.buttons) return;
  const episode = track.closest(".episode");
  const video = episode.querySelector("video");
  const box = track.getBoundingClientRect();
  const share = Math.min(Math.max((event.clientX - box.left) / box.width, 0), 1);
  placeCursor(episode, share);
  if (!video?.duration) return;
  video.pause();
  video.currentTime = share * video.duration;
}

// Media events do not bubble, so they are caught on their way down.
for (const name of ["play", "timeupdate"]) document.addEventListener(name, (event) => follow(event.target), true);
for (const name of ["pointerdown", "pointermove"]) document.addEventListener(name, scrub);
document.addEventListener("click", (event) => {
  const button = event.target.closest(".switch button");
  if (button) showKind(button.closest(".player"), button.dataset.kind);
});
