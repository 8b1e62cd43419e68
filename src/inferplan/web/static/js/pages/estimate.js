import { slider, text } from "../fields.js";
import { deploymentFields, lengthFields, onward, settingsFold } from "../groups.js";
import { cuePlayback } from "../playback.js";
import { tool } from "../tool.js";

export function mount(root, page) {
  const estimate = tool(root, page, {
    title: "Estimate",
    about: "Does it fit, how fast is it, and why?",
    path: "/api/estimate",
    working: "Estimating",
    defaults: { model: "llama-3.1-8b", hardware: "l40s", input_tokens: "1000", output_tokens: "250", batch: "1" },
    fields: [
      deploymentFields(page.choices),
      lengthFields(),
      slider("batch", "Users at once", [1, 2, 4, 8, 16, 32, 64, 128, 256, 512]),
      settingsFold(page.choices, { first: text("cached_tokens", "Context already there", "0 tokens", { wide: true }) }),
    ],
  });
  estimate.answer.element.addEventListener("answered", () => cuePlayback(root));
  onward(estimate.answer, {
    price: ["See what it costs with more users"],
    simulate: ["Simulate it under load", { source: "lengths" }],
  });
  return estimate;
}
