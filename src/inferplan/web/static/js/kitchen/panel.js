// The goal, the controls and the small print.
import { h } from "../dom.js";
import { segments, slider, text } from "../fields.js";
import { Form } from "../form.js";
import { hardwarePicker, modelPicker } from "../picker.js";

const labelled = (choices, label) => choices.map((value) => ({ value: String(value), label: label(value) }));
const capitalized = (word) => word[0].toUpperCase() + word.slice(1);

const CONTROLS = {
  burners: (stops) => slider("burners", "Burners (batch size)", stops),
  batching: (choices) => segments("batching", "Batching", labelled(choices, capitalized)),
  cache: (choices) => segments("cache", "KV cache", labelled(choices, capitalized)),
  bits: (choices) => segments("bits", "Weights", labelled(choices, (bits) => `${bits}-bit`)),
  guesses: (choices) => segments("guesses", "Guesses in a step (draft tokens)", labelled(choices, (guesses) => String(guesses || "None"))),
};

const isTyped = ({ type, name }) => type === "text" && Boolean(name);

/** A form whose typed text counts only at Enter or on leaving its box, since 1 is on the way to 16. */
function form(fields, onChange) {
  const made = new Form(fields, () => {});
  const mark = (box, typing) => box.closest(".field").classList.toggle("typing", typing);
  made.element.addEventListener("input", ({ target }) => (isTyped(target) ? mark(target, true) : onChange()));
  made.element.addEventListener("change", ({ target }) => isTyped(target) && onChange());
  for (const type of ["change", "focusout"]) made.element.addEventListener(type, ({ target }) => mark(target, false));
  return made;
}

export class Panel {
  #facts = h("dl");
  #setup = null;
  #settings = null;
  element = h("div", { class: "k-panel" });

  constructor(choices, listeners) {
    this.choices = { ...choices, hardware: choices.hardware.filter(({ value }) => value !== "custom") };
    this.listeners = listeners;
  }

  show(shift, state) {
    const controls = Object.entries(shift.controls).map(([name, choices]) => CONTROLS[name](choices));
    this.#settings = form(controls, this.listeners.onSetting);
    this.#settings.fill({ ...shift.opening, ...Object.fromEntries(Object.entries(state).filter(([, value]) => value)) });
    this.#setup = shift.setup ? form(this.#setupFields(), this.listeners.onSetup) : null;
    this.#setup?.fill({ ...shift.setup, ...state });
    this.showFacts(shift.facts);
    const reset = h("a", { href: `/kitchen?shift=${shift.key}` }, "Back to the opening settings");
    this.element.replaceChildren(
      h("p", { class: "k-goal" }, h("b", {}, "Goal"), shift.goal),
      h("div", { class: "k-setup", hidden: !shift.setup }, this.#setup?.element),
      h("div", { class: "k-controls", role: "group", "aria-label": "Settings, which you can change mid-shift" }, this.#settings.element),
      h(
        "div",
        { class: "k-notes" },
        reset,
        h("details", {}, h("summary", {}, "A hint"), h("p", {}, shift.hint)),
        h("details", { open: true }, h("summary", {}, "What is real, and what is scaled"), this.#facts),
      ),
    );
  }

  #setupFields() {
    return [
      modelPicker(this.choices),
      hardwarePicker(this.choices),
      text("rate", "Orders/s at peak"),
      text("input_tokens", "Prompt"),
      text("output_tokens", "Answer"),
    ];
  }

  settings() {
    return this.#settings.values();
  }

  setup() {
    return this.#setup?.values() ?? {};
  }

  /** Changes those of the fields that it has. */
  set(fields) {
    for (const each of [this.#setup, this.#settings]) each?.set(fields);
  }

  showFacts(facts) {
    this.#facts.replaceChildren(...facts.flatMap(([kind, words]) => [h("dt", {}, kind), h("dd", {}, words)]));
  }

  /** Returns whether the refusal had a field. */
  showError(refusal) {
    return [this.#setup, this.#settings].map((form) => form?.showError(refusal)).some(Boolean);
  }
}
