// The parts of a form. Each field is named after the library's argument, and has a place for its error.
import { h, newId } from "./dom.js";

/** A labelled field around `control`. `parts` is what to show, where that is more than the control. */
export function field(name, label, control, { hint = "", wide = false, kind = "", parts = control } = {}) {
  const id = (control.id = newId());
  control.setAttribute("aria-describedby", `${id}-hint ${id}-error`);
  return h(
    "div",
    { class: `field ${kind} ${wide ? "wide" : ""}`, "data-field": name },
    h("label", { for: id }, label),
    parts,
    h("p", { class: "hint", id: `${id}-hint` }, hint),
    h("p", { class: "error", id: `${id}-error`, "aria-live": "polite" }),
  );
}

export const input = (name, attributes = {}) =>
  h("input", {
    class: "control",
    name,
    autocomplete: "off",
    autocapitalize: "off",
    spellcheck: "false",
    ...attributes,
  });

export const text = (name, label, placeholder = "", { required = false, ...options } = {}) =>
  field(name, label, input(name, { placeholder, "data-needs": required && "give a number" }), options);

/** The name in the server's key for an upload. */
export const fileName = (key) => key.replace(/^.*?\//, "");

/** Tells the form that code has changed a control. */
export const changed = (control) => control.dispatchEvent(new Event("input", { bubbles: true }));

const asOption = (choice) => (typeof choice === "string" ? { value: choice } : choice);

/** A menu of strings or `{ value, label }`. With `blank`, its first entry leaves the field empty. */
export function select(name, label, choices, blank = null, options = {}) {
  const entries = [...(blank ? [{ value: "", label: blank }] : []), ...choices.map(asOption)];
  const items = entries.map(({ value, label }) => h("option", { value }, label ?? value));
  return field(name, label, h("select", { class: "control", name }, items), options);
}

export const checkbox = (name, label, options = {}) =>
  field(name, label, h("input", { type: "checkbox", name, value: "true" }), { wide: true, kind: "check", ...options });

/** A few choices side by side, as radio buttons. */
export function segments(name, label, choices) {
  const buttons = choices
    .map(asOption)
    .map(({ value, label }) => h("label", {}, h("input", { type: "radio", name, value }), label ?? value));
  return h(
    "fieldset",
    { class: "field wide", "data-field": name },
    h("legend", {}, label),
    h("div", { class: "segments" }, buttons),
    h("p", { class: "error", "aria-live": "polite" }),
  );
}

/** A slider over `stops`, beside a box that takes any value. */
export function slider(name, label, stops, { placeholder, required = false, ...options } = {}) {
  const box = input(name, { placeholder, "data-needs": required && "give a number" });
  const range = h("input", { type: "range", min: 0, max: stops.length - 1, "aria-label": `${label}, slider` });
  function follow() {
    // Only to place the thumb: the server reads the text itself.
    const number = parseFloat(box.value.replaceAll(",", "")) * (/k$/i.test(box.value) ? 1000 : 1);
    range.value = Math.max(
      0,
      stops.findLastIndex((stop) => stop <= number),
    );
    range.style.setProperty("--filled", `${(100 * range.value) / range.max}%`);
    range.setAttribute("aria-valuetext", box.value);
  }
  range.addEventListener("input", () => {
    box.value = stops[range.value];
    follow();
  });
  box.addEventListener("input", follow);
  box.addEventListener("filled", follow);
  return field(name, label, box, { wide: true, kind: "slider", parts: [range, box], ...options });
}

export const group = (title, ...fields) => h("fieldset", { class: "group" }, title && h("legend", {}, title), fields);

/** Fields that count only while the field `name` has one of `values`, which may be a pattern. */
export function when(name, values, ...fields) {
  const fieldset = group(null, fields);
  Object.assign(fieldset.dataset, { when: name, is: values.source ?? `^(${[values].flat().join("|")})$` });
  return fieldset;
}

/** Fields that are folded away. The summary says how many are set. */
export const fold = (title, ...fields) =>
  h(
    "details",
    { class: "fold" },
    h("summary", {}, title, h("span", { class: "badge", hidden: true })),
    group(null, fields),
  );
