// Keeps the two sides of the review page at the same step of their episodes, whichever one is played, paused or sought.
// The longer episode sets the pace and starts both again. The shorter one waits at its end.

const SLACK_SECONDS = 0.12;
const shownEpisodes = () => all(".side:not([hidden]) .episode:not([hidden])");
const shownVideos = () => shownEpisodes().flatMap((episode) => all("video", episode)).filter((video) => video.duration);
const lengthOf = (element) => Number(element.closest(".episode").dataset.length);
const secondsPerStep = (video) => video.duration / lengthOf(video);
const stepOf = (video) => video.currentTime / secondsPerStep(video);
const timeAt = (video, step) => Math.min(step * secondsPerStep(video), video.duration);
const isAt = (video, step, slack) => Math.abs(video.currentTime - timeAt(video, step)) <= slack;
const pacer = () => shownVideos().reduce((a, b) => (lengthOf(b) > lengthOf(a) ? b : a), shownVideos()[0]);

function goToStep(step, slack = 0.001) {
  for (const video of shownVideos()) if (!isAt(video, step, slack)) video.currentTime = timeAt(video, step);
  for (const episode of shownEpisodes().filter((each) => !each.querySelector("video"))) {
    placeCursor(episode, Math.min(step / lengthOf(episode), 1));
  }
}

function playFrom(step, playing) {
  const first = pacer();
  goToStep(step, playing ? SLACK_SECONDS : 0.001);
  for (const video of shownVideos()) {
    video.loop = false;
    video.playbackRate = Math.min(Math.max(secondsPerStep(video) / secondsPerStep(first), 1 / 16), 16);
    if (!playing) video.pause();
    else if (video.paused && step < lengthOf(video) - 0.5) play(video);
  }
}

function seekBy(share) {
  const first = pacer();
  if (first) playFrom(Math.min(Math.max(stepOf(first) + share * lengthOf(first), 0), lengthOf(first) - 0.6), false);
}

function togglePlay() {
  if (pacer()) playFrom(stepOf(pacer()), pacer().paused);
}

// What is done here raises these events too, so each acts on how things stand, and does nothing if all are in step.
const IN_STEP = {
  loadedmetadata: () => playFrom(0, !calm),
  ended: (video, first) => video === first && playFrom(0, true),
  timeupdate: (video, first) => video === first && !video.paused && !video.seeking && playFrom(stepOf(first), true),
  seeking(video, first) {
    const moved = video === first || !isAt(video, stepOf(first), first.paused ? 0.002 : SLACK_SECONDS);
    if (moved) playFrom(stepOf(video), !first.paused);
  },
  play: (video) => !video.paused && playFrom(stepOf(video), true),
  pause: (video) => video.paused && !video.ended && playFrom(stepOf(video), false),
};

for (const [name, act] of Object.entries(IN_STEP)) {
  document.addEventListener(name, ({ target }) => shownVideos().includes(target) && act(target, pacer()), true);
}

for (const name of ["pointerdown", "pointermove"]) {
  document.addEventListener(name, (event) => {
    const episode = event.buttons && event.target.closest(".track")?.closest(".episode");
    if (episode) playFrom(episode.style.getPropertyValue("--at") * lengthOf(episode), false);
  });
}
