// The burners, seen from above. A pan holds a dot for each token of its order, and each step fills one more,
// or with guesses a few.
import { h } from "../dom.js";
import { icon, move, svg, write } from "./shapes.js";

const MOST_DOTS = 110;
const FEWEST_BURNERS = 16;
const PAN_RADIUS = 30;
const GOLDEN_ANGLE = Math.PI * (3 - Math.sqrt(5));

/** Dots in a sunflower's spiral, which looks evenly filled at any count. Each is a stroke of no length. */
function spiral(count) {
  return Array.from({ length: count }, (_, dot) => {
    const [radius, angle] = [PAN_RADIUS * Math.sqrt((dot + 0.5) / count), dot * GOLDEN_ANGLE];
    return `M${(radius * Math.cos(angle)).toFixed(1)} ${(radius * Math.sin(angle)).toFixed(1)}h0`;
  });
}

class Burner {
  order = null;
  #filled = -1;
  #raw = svg("path", { class: "raw" });
  #cooked = svg("path", { class: "cooked" });
  #fresh = svg("path", { class: "fresh" });
  #guessed = svg("path", { class: "guessed" });
  #timer = svg("circle", { class: "timer", r: 37, pathLength: 1 });
  #pan = svg(
    "g",
    { class: "pan" },
    svg("path", { class: "grip", d: "M27 27l17 17" }),
    svg("circle", { r: 37 }),
    [this.#timer, this.#raw, this.#guessed, this.#cooked, this.#fresh],
  );
  #label = h("span");
  element = h(
    "div",
    { class: "burner" },
    svg(
      "svg",
      { viewBox: "-50 -50 100 100" },
      svg("circle", { class: "grate", r: 34 }),
      svg("circle", { class: "cap", r: 13 }),
      svg("circle", { class: "pilot", r: 21, pathLength: 14 }),
      svg("circle", { class: "flame", r: 43, pathLength: 30 }),
      this.#pan,
    ),
    this.#label,
  );

  draw(pan, state, { orders, dots, perDot }, guesses, animated) {
    if (this.element.dataset.state !== state) this.element.dataset.state = state;
    const [order = null, tokens, , timeLeft = null] = pan ?? [];
    this.#timer.style.strokeDasharray = `${timeLeft ?? 0} 1`;
    this.element.classList.toggle("late", timeLeft === 0);
    if (order !== this.order && pan) {
      this.#filled = -1;
      this.#raw.setAttribute("d", dots.slice(0, Math.ceil(orders[order] / perDot)).join(""));
      if (animated) move(this.#pan, { opacity: [0, 1], translate: ["0 -22px", "0 0"] }, 220);
    }
    this.order = order;
    write(this.#label, pan ? (tokens ? `${tokens}/${orders[order]}` : "reading") : state === "off" ? "off" : "idle");
    const filled = Math.ceil(tokens / perDot);
    const guessed = guesses && state === "cooking" ? dots.slice(filled, Math.min(filled + guesses, orders[order])) : [];
    this.#guessed.setAttribute("d", guessed.join(""));
    if (!pan || filled === this.#filled) return;
    this.#cooked.setAttribute("d", dots.slice(0, filled).join(""));
    this.#fresh.setAttribute("d", dots.slice(guesses && this.#filled > 0 ? this.#filled : filled - 1, filled).join(""));
    this.#filled = filled;
  }

  sendOff(served) {
    const mark = h("i", { class: served ? "served" : "lost" }, icon(served ? "check" : "cross"));
    this.element.append(mark);
    move(mark, { opacity: [1, 1, 0], translate: ["0 0", "0 -70%"], scale: [0.7, 1] }, 800).then(() => mark.remove());
  }
}

export class Hob {
  #burners = [];
  #grid = h("div", { class: "burners", "aria-hidden": "true" });
  #count = h("span");
  #status = h("p", { class: "k-status" });
  #scale = h("span", { class: "k-key" });
  #guessKey = h("span", { class: "k-key guesses" });
  #timeKey = h("span", { class: "k-key timer" });
  element = h(
    "section",
    { class: "hob" },
    h("header", {}, h("h3", {}, "Burners"), this.#count, this.#scale, this.#guessKey, this.#timeKey),
    this.#grid,
    this.#status,
  );

  load({ orders, fates, within_s, shift }) {
    write(this.#guessKey, shift.controls.guesses ? "a guess" : "");
    write(this.#timeKey, within_s ? "time left" : "");
    const longest = Math.max(...orders);
    const perDot = Math.ceil(longest / MOST_DOTS);
    this.menu = { orders, fates, perDot, dots: spiral(Math.ceil(longest / perDot)) };
    this.#grid.style.setProperty("--dot", (1.45 * PAN_RADIUS) / Math.sqrt(Math.max(this.menu.dots.length, 12)));
    write(this.#scale, perDot === 1 ? "one token" : `${perDot} tokens`);
  }

  draw({ pans, cooking, holdup, status }, stove, tick, animated) {
    const shown = Math.max(FEWEST_BURNERS, pans.length);
    while (this.#burners.length > shown) this.#burners.pop().element.remove();
    while (this.#burners.length < shown) this.#grid.append(this.#burners[this.#burners.push(new Burner()) - 1].element);
    this.#grid.dataset.size = shown > 64 ? "tiny" : shown > 16 ? "small" : "large";
    for (const [place, burner] of this.#burners.entries()) {
      const pan = pans[place];
      const [fate, settled] = this.menu.fates[burner.order] ?? [];
      if (animated && settled <= tick) burner.sendOff(fate === "served");
      const busy = pan && (pan[1] && stove.cache === "on" ? "cooking" : "reading");
      burner.draw(pan, busy || (place >= stove.burners ? "off" : holdup ? "wasted" : "idle"), this.menu, stove.guesses, animated);
    }
    write(this.#count, `${cooking} of ${stove.burners} cooking`);
    write(this.#status, status);
    this.#status.classList.toggle("held", Boolean(holdup));
  }
}
