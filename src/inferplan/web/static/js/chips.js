// The settings that a fold would hide, shown above the answer that they shape.
import { h } from "./dom.js";
import { fileName } from "./fields.js";

function chip(label, control, onRemove) {
  const text = control.type === "hidden" ? fileName(control.value) : control.value;
  const value = control.type === "checkbox" ? "On" : (control.selectedOptions?.[0].textContent ?? text);
  const words = `${label}: ${value}`;
  const button = {
    class: "chip",
    type: "button",
    "aria-label": `Remove ${words}`,
    onclick: () => onRemove(control.name),
  };
  return h("li", {}, h("button", button, words));
}

export function showChips(list, form, onRemove) {
  const values = form.values();
  const folded = [...form.element.querySelectorAll(".fold [name]:enabled")].filter(({ name }) => values[name]);
  list.replaceChildren(...folded.map((control) => chip(form.labelOf(control.name), control, onRemove)));
}
