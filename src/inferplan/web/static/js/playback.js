// Plays one request at the pace that the server predicted. Reports carry this file too, so it imports nothing.

const FILLER = `The prompt is read first, all in one pass, and nothing shows until that is done. Then the answer comes a
piece at a time. For each piece the machine reads the weights of the model again, from the first layer to the last, so
the pace is set by how fast its memory is. Other requests can share that same read, which is why a full server costs so
much less for each token than an idle one. What they cannot share is their own past: each keeps a cache of all that it
has seen, and reads that too, on every step. As the text grows, the cache grows, and the steps get a little slower.`;
// Long words and punctuation are tokens of their own, as they are for a real tokenizer.
const TOKENS = ` ${FILLER}`.replace(/\s+/g, " ").match(/ ?\w{1,6}|\S/g);
const MOST_SHOWN = 1000;

let stopPlaying = null;

function show(stage, elapsedMs) {
  const [ttftMs, tpotMs, total] = ["ttftMs", "tpotMs", "tokens"].map((name) => Number(stage.dataset[name]));
  const count = elapsedMs < ttftMs ? 0 : Math.min(total, 1 + Math.floor((elapsedMs - ttftMs) / tpotMs));
  const first = Math.max(0, Math.floor(count / MOST_SHOWN) - 1) * MOST_SHOWN;
  const seconds = Math.min(elapsedMs, ttftMs + (total - 1) * tpotMs) / 1000;
  const stream = stage.querySelector(".stream");
  stream.firstElementChild.textContent = Array.from(
    { length: count - first },
    (_, index) => TOKENS[(first + index) % TOKENS.length],
  ).join("");
  stream.scrollTop = stream.scrollHeight;
  stage.querySelector(".prefill").style.setProperty("--done", `${Math.min(100, (100 * elapsedMs) / ttftMs)}%`);
  stage.querySelector(".decode").style.setProperty("--done", `${(100 * count) / total}%`);
  const phase = count ? `token ${count.toLocaleString("en")}` : "reading the prompt";
  stage.querySelector(".clock").textContent = `${phase} · ${seconds.toFixed(1)} s`;
  return count < total;
}

function play(stage) {
  stopPlaying?.();
  const button = stage.querySelector("button");
  const start = performance.now();
  let frame = requestAnimationFrame(function step() {
    if (stage.clientWidth && show(stage, performance.now() - start)) frame = requestAnimationFrame(step);
    else stopPlaying();
  });
  button.textContent = "Stop";
  stopPlaying = () => {
    cancelAnimationFrame(frame);
    button.textContent = "Play";
    stopPlaying = null;
  };
}

const inView = new IntersectionObserver(
  (entries) => {
    const seen = entries.find((entry) => entry.isIntersecting);
    if (!seen) return;
    inView.disconnect();
    play(seen.target);
  },
  { threshold: 0.5 },
);

/** Plays the request under `root` once it is in view, unless the user has asked for less motion. */
export function cuePlayback(root) {
  stopPlaying?.();
  inView.disconnect();
  const stage = root.querySelector(".playback");
  if (stage && !matchMedia("(prefers-reduced-motion: reduce)").matches) inView.observe(stage);
}

document.addEventListener("click", ({ target }) => {
  if (!target.matches(".playback button")) return;
  inView.disconnect();
  if (stopPlaying) stopPlaying();
  else play(target.closest(".playback"));
});
