import { h } from "../dom.js";
import { group, segments, select } from "../fields.js";
import { tool } from "../tool.js";

const labelled = (labels) => Object.entries(labels).map(([value, label]) => ({ value, label }));

const METRICS = labelled({
  tpot_ms: "Serving: time per token",
  ttft_ms: "Serving: time to the first token",
  output_tok_s: "Serving: throughput",
  decode_tok_s: "Local: decode speed",
  prefill_tok_s: "Local: prefill speed",
  weights_gib: "Memory: weights",
  kv_gib: "Memory: KV pool",
});
const FILTERS = {
  source: "Source",
  hardware: "Hardware",
  engine: "Engine",
  model_kind: "Kind of model",
  model: "Model",
};

export function mount(root, page) {
  const accuracy = tool(root, page, {
    title: "Accuracy",
    about: "How near do predictions come to real runs?",
    path: "/api/accuracy",
    working: "Scoring",
    defaults: { metric: "tpot_ms", way: "model_left_out", by: "source" },
    fields: [
      select("metric", "Figure", METRICS, null, { wide: true }),
      segments(
        "way",
        "Left out of the fit",
        labelled({ model_left_out: "The model", gpu_left_out: "The GPU", fitted: "Nothing" }),
      ),
      segments(
        "by",
        "Group by",
        labelled({ source: "Source", hardware: "GPU", engine: "Engine", "model-kind": "Kind" }),
      ),
      group(
        "Only these runs",
        Object.entries(FILTERS).map(([name, label]) => select(name, label, [], "All", { wide: name === "model" })),
      ),
    ],
  });
  accuracy.answer.element.addEventListener("answered", ({ detail }) => {
    for (const [name, values] of Object.entries(detail.reply.menus)) {
      const menu = accuracy.form.element.elements[name];
      const chosen = menu.value;
      const offered = [...new Set([...values, chosen])].filter(Boolean);
      menu.replaceChildren(menu.options[0], ...offered.map((value) => h("option", { value }, value)));
      menu.value = chosen;
    }
  });
  return accuracy;
}
