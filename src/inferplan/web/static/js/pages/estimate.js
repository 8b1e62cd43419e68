import { fold } from "../fields.js";
import { deploymentFields, lengthFields, poolsFold, showAssumedAcceptance, speculationFields } from "../groups.js";
import { cuePlayback } from "../playback.js";
import { Settings } from "../settings.js";
import { tool } from "../tool.js";

export function mount(root, page) {
  const settings = new Settings(page.choices, "estimate");
  const estimate = tool(root, page, {
    title: "Estimate",
    about: "Does it fit, how fast is it, and why?",
    path: "/api/estimate",
    working: "Estimating",
    settings,
    defaults: { model: "llama-3.1-8b", hardware: "l40s", input_tokens: "1000", output_tokens: "250", batch: "1" },
    fields: [
      deploymentFields(settings),
      lengthFields(settings),
      settings.slider("batch", [1, 2, 4, 8, 16, 32, 64, 128, 256, 512]),
      speculationFields(settings),
      poolsFold(settings),
      fold("More settings", settings.field("cached_tokens", { wide: true }), settings.titled()),
    ],
  });
  estimate.answer.element.addEventListener("answered", () => cuePlayback(root));
  showAssumedAcceptance(estimate);
  return estimate;
}
