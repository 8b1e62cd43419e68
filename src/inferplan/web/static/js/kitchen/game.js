import { Refusal, post } from "../api.js";

const HURRY = 4;
const MOST_TICKS_UNANSWERED = 3; // past these the clock waits for the server, rather than show what will not happen
const LONGEST_FRAME_S = 0.25; // a tab that was in the background picks up where it stopped

/** The clock and the recording. The phases are briefing, playing, paused and debrief. */
export class Game {
  phase = "briefing";
  ready = false;
  closing = false; // while the server works out the debrief
  hurried = false;
  run = null;
  tick = 0;
  #on;
  #request = null;
  #accepted = null; // the last request that the server played
  #asking = null;
  #ticks = 0;
  #askedAt = 0;
  #frame = 0;

  constructor(listeners) {
    this.#on = listeners;
  }

  get #lastTick() {
    return this.run.frames.length - 1;
  }

  get secondsLeft() {
    return Math.ceil((this.#lastTick - this.tick) / this.run.ticks_per_s);
  }

  get underway() {
    return this.phase === "playing" || this.phase === "paused";
  }

  /** The fields as the recording has them at its end. */
  get fields() {
    return { ...this.#accepted, ...this.#accepted.changes.at(-1) };
  }

  /** Goes back to before opening. `changes` are those of a replay, which the player's own first change ends. */
  prepare(setup, settings, changes = []) {
    this.ready = this.hurried = false;
    this.tick = this.#ticks = 0;
    this.#accepted = null;
    this.#enter("briefing");
    return this.#ask({ ...setup, ...settings, changes, debrief: false });
  }

  /** New settings count from the next tick, so nothing that was shown changes. While paused, they show at once. */
  change(settings) {
    const at_s = Math.min(this.tick + (this.phase === "playing"), this.#lastTick) / this.run.ticks_per_s;
    const earlier = this.#request.changes.filter((change) => change.at_s < at_s);
    this.#ask({ ...this.#request, changes: [...earlier, { at_s, ...settings }], debrief: false });
  }

  async start() {
    await this.#asking;
    if (this.ready && this.phase === "briefing") this.#enter("playing");
  }

  pause() {
    if (this.phase === "playing") this.#enter("paused");
  }

  toggle() {
    this.#enter(this.phase === "playing" ? "paused" : "playing");
  }

  hurry() {
    this.hurried = !this.hurried;
    this.#enter("playing");
  }

  async skip() {
    cancelAnimationFrame(this.#frame);
    await this.#asking;
    if (!this.underway) return;
    this.closing = true;
    this.#on.onPhase();
    await this.#ask({ ...this.#request, debrief: true });
    if (!this.underway) return;
    if (!this.run.debrief) return this.#enter("paused"); // the server did not answer, or a setting changed meanwhile
    this.tick = this.#lastTick;
    this.#enter("debrief");
    this.#on.onTick(this.tick);
  }

  #enter(phase) {
    this.phase = phase;
    this.closing = false;
    cancelAnimationFrame(this.#frame);
    if (phase === "playing") this.#frame = requestAnimationFrame((now) => this.#advance(now, now));
    this.#on.onPhase();
  }

  #advance(now, before) {
    this.#ticks += Math.min((now - before) / 1000, LONGEST_FRAME_S) * this.run.ticks_per_s * (this.hurried ? HURRY : 1);
    if (this.#asking) this.#ticks = Math.min(this.#ticks, this.#askedAt + MOST_TICKS_UNANSWERED);
    if (this.#ticks >= this.#lastTick) return this.skip();
    if (Math.floor(this.#ticks) > this.tick) this.#on.onTick((this.tick = Math.floor(this.#ticks)));
    this.#frame = requestAnimationFrame((next) => this.#advance(next, now));
  }

  /** One request at a time: a dragged slider sends only what is newest when the last reply comes. */
  #ask(request) {
    this.#request = request;
    this.#askedAt = this.tick;
    return (this.#asking ??= this.#askUntilCurrent().finally(() => (this.#asking = null)));
  }

  async #askUntilCurrent() {
    let sent, reply;
    while (sent !== this.#request) reply = await post("/api/kitchen/play", (sent = this.#request)).catch(refusal);
    if (reply instanceof Refusal) {
      this.#request = this.#accepted ?? sent;
      this.#on.onRefusal(reply);
    } else {
      this.#accepted = sent;
      this.run = reply;
      this.#on.onRun(reply);
      this.#on.onTick(this.tick);
    }
    if (this.phase !== "briefing") return;
    this.ready = !(reply instanceof Refusal);
    this.#on.onPhase();
  }
}

function refusal(error) {
  if (error instanceof Refusal) return error;
  throw error;
}
