// Before and after a shift.
import { h } from "../dom.js";
import { figure, icon, percent, usd } from "./shapes.js";

export function briefing(shift, start) {
  const open = h("button", { class: "button primary", type: "button", "data-first": true, onclick: start }, icon("play"), "Open the kitchen");
  return h(
    "section",
    { class: "briefing" },
    h("p", { class: "eyebrow" }, shift.setup ? "Any model, any GPU" : `Shift ${shift.key}`),
    h("h2", {}, shift.title),
    h("p", { class: "story" }, shift.story),
    h("footer", {}, open, h("p", { class: "muted" }, "60 seconds. You can pause, and change the settings at any time.")),
  );
}

/** Asks before a shift in progress is thrown away, and gives whether the player agreed. */
export function mayEnd(parent, { because, agree }) {
  const dialog = h(
    "dialog",
    { class: "k-ask card", "aria-label": "End this shift?" },
    h("h2", {}, "End this shift?"),
    h("p", {}, because),
    h(
      "form",
      { method: "dialog" },
      h("button", { class: "button primary", autofocus: true }, "Keep this shift"),
      h("button", { class: "button", value: "end" }, agree),
    ),
  );
  parent.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue === "end");
    });
  });
}

/** Each of `points` is a column: its `count` of `things`, its `value`, and whether it is `good`, which `praise` says. */
function columns(title, points, { things, praise, spell, goal, goalLabel = `goal ${spell(goal)}` }) {
  const most = Math.max(...points.map(({ value }) => value));
  const column = ({ count, value, good }) =>
    h(
      "li",
      { class: good && "passes", title: spell(value) },
      h("i", { style: `height: ${percent(value / most)}` }),
      h("span", {}, count, h("span", { class: "unseen" }, ` ${things}: ${spell(value)}${good ? `, ${praise}` : ""}`)),
    );
  const line = h("u", { style: `bottom: ${percent(goal / most)}`, "data-label": goalLabel });
  return h("figure", {}, h("figcaption", {}, title), h("div", {}, h("ol", {}, points.map(column)), line));
}

/** What guessing gains, from a quiet kitchen to a packed one. */
function gains({ guesses, speed_ups }) {
  const points = speed_ups.map((value, place) => ({ count: place + 1, value, good: value > 1 }));
  const spell = (speedUp) => `${figure(speedUp)} times as fast`;
  const options = { things: "cooking", praise: "helps", spell, goal: 1, goalLabel: "with no guesses" };
  return h(
    "div",
    { class: "tradeoffs gains" },
    columns(`Speed with ${guesses} guesses, by orders cooking`, points, options),
    h("p", {}, h("span", { class: "k-key passes" }, "guessing helps")),
  );
}

/** A whole shift at each number of burners: speed falls as the price does. */
function tradeoffs({ debrief, least_tok_s, most_usd_per_m }) {
  function chart(title, key, goal, spell) {
    const points = debrief.tradeoffs.map((each) => ({ count: each.burners, value: each[key], good: each.passed }));
    return columns(title, points, { things: "burners", praise: "passes", spell, goal });
  }
  return h(
    "div",
    { class: "tradeoffs" },
    chart("Speed of the median diner, by burners", "diner_tok_s", least_tok_s, (speed) => `${figure(speed)} tok/s`),
    chart("Cost of a million tokens, by burners", "usd_per_m", most_usd_per_m, usd),
    h("p", {}, h("span", { class: "k-key passes" }, "passes, if kept for the whole shift")),
  );
}

export function debriefing(run, { next, again }) {
  const { passed, headline, findings, lesson, advice, retries } = run.debrief;
  const onward = passed && next;
  const retry = ({ label, fields, changes }) => h("button", { class: "button small", type: "button", onclick: () => again(fields, changes) }, label);
  return h(
    "section",
    { class: `debrief ${passed ? "passed" : "failed"}` },
    h(
      "header",
      {},
      h("i", {}, icon(passed ? "check" : "cross")),
      h("h2", { tabindex: -1, "data-first": true }, passed ? "Shift passed" : "Not this time"),
      h("p", {}, headline),
    ),
    advice && h("div", { class: "advice" }, h("p", {}, advice), retries.map(retry)),
    h("div", {}, h("h3", {}, "In your run"), h("ul", {}, findings.map((finding) => h("li", {}, finding)))),
    h("div", {}, h("h3", {}, run.shift.key === "free" ? "What next" : "Why"), h("p", {}, lesson)),
    run.debrief.tradeoffs.length > 0 && tradeoffs(run),
    run.debrief.gains && gains(run.debrief.gains),
    h(
      "footer",
      {},
      onward && h("a", { class: "button primary", href: `/kitchen?shift=${next.key}` }, `Next: ${next.title}`),
      h("button", { class: `button ${onward ? "" : "primary"}`, type: "button", onclick: () => again() }, icon("restart"), "Play again"),
      h("p", { class: "muted" }, "It starts with the settings as they are now."),
    ),
  );
}
