import { h } from "./dom.js";

/** A form of fields. `onChange(name)` is called for each edit by the user. */
export class Form {
  constructor(fields, onChange, onSubmit = () => {}) {
    this.element = h("form", { class: "fields", novalidate: true }, fields);
    this.element.addEventListener("input", ({ target }) => {
      this.#arrange();
      onChange(target.closest("[data-field]")?.dataset.field);
    });
    this.element.addEventListener("submit", (event) => {
      event.preventDefault();
      onSubmit();
    });
  }

  /** Every field that counts now, as text. Those left blank are "". */
  values() {
    return Object.fromEntries([...new FormData(this.element)].map(([name, value]) => [name, value.trim()]));
  }

  /** Fills in every field. Those that `state` lacks become blank. */
  fill(state) {
    const names = [...this.element.querySelectorAll("[name]")].map(({ name }) => name);
    this.set(Object.fromEntries(names.map((name) => [name, state[name] ?? ""])));
  }

  /** Fills in some fields, and leaves the rest. */
  set(changes) {
    for (const control of this.element.querySelectorAll("[name]")) {
      if (!Object.hasOwn(changes, control.name)) continue;
      const value = String(changes[control.name]);
      if (control.type === "radio" || control.type === "checkbox") control.checked = control.value === value;
      else {
        // An address may spell a choice in another way, which is for the server to judge.
        if (value && control.options && ![...control.options].some((option) => option.value === value)) {
          control.append(h("option", { value }, value));
        }
        control.value = value;
      }
      control.dispatchEvent(new Event("filled"));
    }
    this.#arrange();
  }

  /** A Refusal for the first field that must be filled in and is not, if there is one. */
  lacking() {
    const needed = [...this.element.querySelectorAll("[data-needs]:enabled")].filter(({ dataset }) => dataset.needs);
    const control = needed.find(({ value }) => !value.trim());
    return control && { message: control.dataset.needs, argument: control.name };
  }

  labelOf(name) {
    return this.element.querySelector(`[data-field="${name}"] :is(label, legend)`).textContent;
  }

  /** Brings the field that has an error into view. */
  revealError() {
    this.element.querySelector(".field:has(> .error:not(:empty))")?.scrollIntoView({ block: "center" });
  }

  /** Shows a Refusal beside its field, or with none clears them all. Returns the label of that field, if any. */
  showError(refusal) {
    const fields = [...this.element.querySelectorAll("[data-field]")];
    const blamed = fields.find((field) => field.dataset.field === refusal?.argument && !field.closest(":disabled"));
    for (const field of fields) {
      field.querySelector(".error").textContent = field === blamed ? sentence(refusal, true) : "";
      field.querySelector(".control")?.setAttribute("aria-invalid", field === blamed);
    }
    const fold = blamed?.closest("details");
    if (fold) fold.open = true;
    return blamed?.querySelector("label, legend").textContent;
  }

  #arrange() {
    for (const fieldset of this.element.querySelectorAll("[data-when]")) {
      const value = this.values()[fieldset.dataset.when] ?? "";
      fieldset.hidden = fieldset.disabled = !new RegExp(fieldset.dataset.is, "i").test(value);
    }
    const values = this.values();
    for (const fold of this.element.querySelectorAll(".fold")) {
      const count = [...fold.querySelectorAll("[name]:enabled")].filter(({ name }) => values[name]).length;
      Object.assign(fold.querySelector(".badge"), { hidden: !count, textContent: `${count} set` });
    }
  }
}

/** The library's line as a sentence. Beside a field it needs no subject. */
export function sentence({ message, beside }, besideField = false) {
  const text = (besideField && beside) || message;
  return (
    text.replace(/^[a-z]+(?=[ ,:])/, (word) => word[0].toUpperCase() + word.slice(1)) + (/[.?]$/.test(text) ? "" : ".")
  );
}
