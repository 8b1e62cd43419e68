// The Kitchen. The server plays the whole shift; this page shows that recording, and asks for a new one on each change.
import { get } from "../api.js";
import { h } from "../dom.js";
import { sentence } from "../form.js";
import { briefing, debriefing, mayEnd } from "../kitchen/cards.js";
import { Game } from "../kitchen/game.js";
import { Panel } from "../kitchen/panel.js";
import { Passes } from "../kitchen/passes.js";
import { icon } from "../kitchen/shapes.js";
import { Stage } from "../kitchen/stage.js";

const TELL_EVERY_S = 10;

export async function mount(root, page) {
  const { shifts } = await get("/api/kitchen/shifts");
  const passed = new Passes(() => shift && drawTabs());
  const tabs = h("nav", { class: "shifts", "aria-label": "Shifts" });
  const voice = h("p", { class: "unseen", role: "status" });
  const problem = h("p", { class: "k-problem", role: "alert" });
  const game = new Game({ onTick, onPhase, onRun, onRefusal });
  const panel = new Panel(page.choices, { onSetting, onSetup });
  const stage = new Stage({ pause: () => game.toggle(), hurry: () => game.hurry(), skip: () => game.skip(), restart: () => prepare() });
  let shift = null;
  let brief = null;
  let told = 0;
  let heard = "";
  let script = []; // the changes of a replay that are still to come

  const intro = h("header", { class: "intro" }, h("h1", {}, "The Kitchen"), h("p", {}, "Run a GPU for one busy minute."));
  root.append(h("div", { class: "kitchen" }, intro, tabs, panel.element, h("div", { class: "k-main" }, problem, stage.element), voice));
  root.addEventListener("click", onLink);

  const fields = () => ({ shift: shift.key, ...panel.setup(), ...panel.settings() });
  const address = () => page.remember(fields(), { replace: true });

  function prepare(changes = []) {
    address();
    script = [...changes];
    return game.prepare({ shift: shift.key, ...panel.setup() }, panel.settings(), changes);
  }

  /** Puts the fields back to what is being played. */
  function revert() {
    panel.set(game.fields);
    address();
  }

  function onSetting() {
    if (!panel.settings().burners) panel.set({ burners: game.underway ? game.fields.burners : shift.opening.burners });
    if (game.phase === "briefing") return prepare();
    address();
    script = [];
    if (game.underway) game.change(panel.settings());
  }

  async function onSetup() {
    if (!game.underway) return prepare();
    if (await ask({ because: "Another model, machine or rush needs a new shift.", agree: "Start over" })) prepare();
    else revert();
  }

  /** A link of this page leads to a new shift. */
  async function onLink(event) {
    const link = event.target.closest("a[href]");
    if (!link || !game.underway || !event.isTrusted || event.metaKey || event.ctrlKey || event.shiftKey) return;
    event.preventDefault();
    event.stopPropagation();
    if (await ask({ because: "What you have played of it will be lost.", agree: "End it" })) link.click();
  }

  /** The clock stands still meanwhile. */
  async function ask(question) {
    const wasPlaying = game.phase === "playing";
    game.pause();
    const agreed = await mayEnd(root, question);
    if (!agreed && wasPlaying && game.phase === "paused" && !root.hidden) game.toggle();
    return agreed;
  }

  async function again(settings = {}, changes = []) {
    panel.set(settings);
    await prepare(changes);
    game.start();
  }

  function onRun(run) {
    panel.showError(null);
    root.classList.remove("k-refused");
    problem.textContent = "";
    panel.showFacts(run.shift.facts);
    stage.load(run);
  }

  function onRefusal(refusal) {
    problem.textContent = panel.showError(refusal) ? "" : sentence(refusal);
    if (game.phase === "briefing" && shift.setup) panel.showFacts([]);
    if (game.underway) revert();
    else root.classList.add("k-refused");
  }

  function onTick(tick) {
    while (script[0]?.at_s * game.run.ticks_per_s <= tick) {
      panel.set(script.shift());
      address();
    }
    stage.draw(tick, game.phase === "playing");
    const { served, lost, waiting, status, news } = game.run.frames[tick];
    const period = Math.floor(tick / game.run.ticks_per_s / TELL_EVERY_S);
    if (period > told && game.phase === "playing") {
      voice.textContent = `${game.secondsLeft} seconds left. ${served} served, ${lost} lost, ${waiting} in the line. ${status}`;
    }
    // A countdown is told once, as it starts.
    const gist = news.replace(/\d+/, "");
    if (gist && gist !== heard && game.phase === "playing") voice.textContent = `${news}. ${status}`;
    [told, heard] = [period, gist];
  }

  function onPhase() {
    const { phase, run } = game;
    const hadFocus = stage.element.contains(document.activeElement);
    const changed = root.dataset.phase !== phase;
    root.dataset.phase = phase;
    if (phase === "debrief") finish(run);
    else stage.showCard(phase === "briefing" ? brief : null);
    stage.showPhase(game);
    if (phase === "paused") voice.textContent = `Paused. ${run.frames[game.tick].status}`;
    if (hadFocus && !stage.holdsFocus()) stage.focus();
    if (changed && phase !== "paused") stage.reveal();
  }

  function finish(run) {
    if (run.debrief.passed && !shift.setup) {
      passed.add(shift.key);
      drawTabs();
    }
    stage.showCard(debriefing(run, { next: shifts[shifts.indexOf(shift) + 1], again }));
    voice.textContent = `${run.debrief.passed ? "Passed" : "Not passed"}. ${run.debrief.headline}`;
  }

  function drawTabs() {
    const tab = ({ key, title, setup }) =>
      h(
        "a",
        { href: `/kitchen?shift=${key}`, "aria-current": key === shift.key && "step", class: passed.has(key) && "passed" },
        h("b", {}, setup ? icon("flame") : passed.has(key) ? [icon("check"), h("span", { class: "unseen" }, `${key}, passed:`)] : key),
        h("span", { class: "name" }, title),
      );
    tabs.replaceChildren(...shifts.map(tab));
  }

  return {
    show(state) {
      // Coming back from another page finds the shift paused where it was.
      if (shift && location.search === `?${new URLSearchParams(fields())}`) return;
      shift = shifts.find(({ key }) => key === state.shift) ?? shifts[0];
      brief = briefing(shift, () => game.start());
      drawTabs();
      panel.show(shift, state);
      prepare();
    },
    hide() {
      game.pause();
      root.querySelector("dialog")?.close();
    },
  };
}
