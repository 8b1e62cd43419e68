import { Form } from "../form.js";
import { hardwarePicker, modelPicker } from "../picker.js";

export function mount(root, page) {
  const form = new Form([modelPicker(page.choices), hardwarePicker(page.choices)], () => page.remember(form.values()));
  root.append(form.element);
  return { show: (state) => form.fill(state) };
}
