// The gauges, and two bars: where memory goes, and where a step's time goes.
import { h } from "../dom.js";
import { figure, percent, usd, write } from "./shapes.js";

const THINNEST_SLICE = 0.015; // of the memory; orders that hold less are drawn as one
const READ_EVERY_TICKS = 4; // figures that change faster cannot be read

function gauge(label, unit) {
  const [value, aim] = [h("b"), h("small", { class: "aim" })];
  return { value, aim, element: h("div", { class: "gauge" }, h("dt", {}, label), h("dd", {}, value, h("small", {}, unit), aim)) };
}

function meter(title, unit, kinds) {
  const parts = kinds.map((kind) => h("i", { class: kind }));
  const keys = kinds.map((kind) => h("span", { class: `k-key ${kind}` }));
  const total = h("span", {}, unit);
  const bar = h("div", { class: "k-bar", "aria-hidden": "true" }, parts);
  return { parts, keys, total, element: h("section", { class: "meter" }, h("header", {}, h("h3", {}, title), total), bar, h("p", {}, keys)) };
}

export class Meters {
  #readAt = 0;
  #step = gauge("Step time", "ms");
  #speed = gauge("Whole kitchen", "tok/s");
  #diner = gauge("Each diner", "tok/s");
  #cost = gauge("Cost so far", "/M tokens");
  #memory = meter("Memory", "GiB", ["runtime", "weights", "cache"]);
  #time = meter("One step", "in ms", ["weights", "cache", "prompts", "guesses"]);
  element = h(
    "div",
    { class: "meters" },
    h("dl", { class: "gauges" }, [this.#step, this.#speed, this.#diner, this.#cost].map(({ element }) => element)),
    this.#memory.element,
    this.#time.element,
  );

  load(run) {
    this.run = run;
    this.#cost.element.hidden = !(run.most_usd_per_m || (run.shift.key === "free" && run.frames.at(-1).usd_per_m));
    write(this.#diner.aim, run.least_tok_s ? `goal ${run.least_tok_s} or more` : "");
    write(this.#cost.aim, run.most_usd_per_m ? `goal ${usd(run.most_usd_per_m)} or less` : "");
  }

  draw(frame, stove, tick, animated) {
    const { total_gib, runtime_gib, weights_gib } = stove;
    this.#fill(this.#memory, [runtime_gib, weights_gib, frame.kv_gib], total_gib);
    this.#slice(frame, total_gib);
    // The bar is twice one read of the weights, until a step outgrows that.
    this.#fill(this.#time, frame.step_parts_ms, Math.max(2 * frame.step_parts_ms[0], frame.step_ms) || 1);
    if (animated && tick < this.#readAt + READ_EVERY_TICKS) return;
    this.#readAt = tick;
    this.#read(frame, stove);
  }

  #fill({ parts }, sizes, whole) {
    parts.forEach((part, place) => (part.style.width = percent(sizes[place] / whole)));
  }

  #slice({ pans }, total_gib) {
    const shares = pans.filter((pan) => pan?.[2]).map(([, , kv_gib]) => kv_gib / total_gib);
    const slices = shares.every((share) => share >= THINNEST_SLICE) ? shares : [];
    this.#memory.parts[2].replaceChildren(...slices.map((share) => h("i", { style: `flex: ${100 * share}` })));
  }

  #read({ step_ms, tok_s, diner_tok_s, usd_per_m, kv_gib, step_parts_ms: [weights, cache, prompts, guesses] }, stove) {
    const { least_tok_s, most_usd_per_m } = this.run;
    const cached = stove.cache === "on";
    write(this.#step.value, step_ms ? figure(step_ms) : "–");
    write(this.#speed.value, step_ms ? figure(tok_s) : "–");
    write(this.#diner.value, step_ms ? figure(diner_tok_s) : "–");
    write(this.#cost.value, usd_per_m ? usd(usd_per_m) : "–");
    this.#diner.element.classList.toggle("missing", Boolean(step_ms && diner_tok_s < least_tok_s));
    this.#cost.element.classList.toggle("missing", Boolean(most_usd_per_m && usd_per_m > most_usd_per_m));

    write(this.#memory.total, `${figure(stove.total_gib)} GiB`);
    const memory = [
      stove.runtime_gib ? `runtime ${figure(stove.runtime_gib)}` : "",
      `weights ${figure(stove.weights_gib)}`,
      cached ? `KV cache ${figure(kv_gib)} of ${figure(stove.pool_gib)}` : "KV cache off",
    ];
    const [shared, own, read, checked] = [weights, cache, Math.abs(prompts), guesses].map((ms) => (step_ms ? ` ${figure(+ms.toFixed(ms < 10 ? 1 : 0))}` : ""));
    // On the GPU that guesses, what more orders add to a step is arithmetic.
    const guessing = Boolean(this.run.shift.controls.guesses);
    const time = [
      `weights, read once${shared}`,
      cached ? `${guessing ? "more orders" : "caches"}${own}` : "",
      `${cached ? "prompts" : "redoing contexts"}${read}`,
      guessing ? `guesses${checked}` : "",
    ];
    memory.forEach((text, place) => write(this.#memory.keys[place], text));
    time.forEach((text, place) => write(this.#time.keys[place], text));
  }
}
