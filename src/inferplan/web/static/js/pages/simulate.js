import { fold, segments, select, slider, text, when } from "../fields.js";
import { deploymentFields, limitFields, settingsFold, sourceFields, tierField, TIERS, trafficFold } from "../groups.js";
import { tool } from "../tool.js";

export function mount(root, page) {
  const { choices } = page;
  const paces = [
    { value: "rate", label: "A rate" },
    { value: "users", label: "Users" },
    { value: "own", label: "All at once" },
  ];
  const comparisons = [
    { value: "", label: "Nothing" },
    { value: "caches", label: "Caches" },
    { value: "routers", label: "Routers" },
  ];
  const simulate = tool(root, page, {
    title: "Simulate",
    about: "What happens under a real load?",
    path: "/api/simulate",
    working: "Simulating",
    delayMs: 250,
    local: ["source", "pace"],
    defaults: {
      ...{ model: "llama-3.1-8b", hardware: "h100", source: "preset", preset: "chat", pace: "rate", rate: "8" },
      ...{ input_tokens: "1000", output_tokens: "250", users: "50" },
    },
    fields: [
      deploymentFields(choices),
      sourceFields(choices),
      segments("pace", "Arrivals", paces),
      when(
        "pace",
        "rate",
        slider("rate", "Requests a second", [0.5, 1, 2, 3, 5, 8, 12, 20, 30, 50, 100], { required: true }),
      ),
      when(
        "pace",
        "users",
        slider("users", "Users", [1, 2, 5, 10, 20, 50, 100, 200, 500, 1000], { required: true }),
        slider("think_s", "Who think for, seconds", [0, 1, 2, 5, 10, 20, 30, 60], { placeholder: "0" }),
      ),
      text("requests", "Requests in all", "Automatic"),
      text("replicas", "Replicas", "Automatic"),
      tierField(TIERS, "None"),
      segments("compare", "Side by side", comparisons),
      trafficFold(),
      fold("Your own target", limitFields()),
      fold(
        "Caching and routing",
        select("reuse", "Reuse", choices.reuse, "Default"),
        select("router", "Router", choices.router, "Default"),
        text("ram_cache_gib", "RAM cache, GiB", "0"),
        text("disk_cache_gib", "Disk cache, GiB", "0"),
        text("recompute_share", "Blend recomputes", "0.15"),
        select("batching", "Batching", choices.batching, "Default"),
      ),
      settingsFold(choices, { replicas: false }),
    ],
  });

  // Left to itself, a trace keeps its own times, and anything else is a job.
  const { form } = simulate;
  const own = form.element.querySelector("[name=pace][value=own]");
  const rename = () => (own.nextSibling.data = form.values().source === "trace" ? "As in the trace" : "All at once");
  function onSource({ target }) {
    if (target.name === "source") form.set({ pace: target.value === "trace" ? "own" : "rate" });
  }
  form.element.addEventListener("input", onSource, true);
  own.addEventListener("filled", rename);
  return simulate;
}
