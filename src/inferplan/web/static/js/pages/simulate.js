import { fold, segments, select, text, when } from "../fields.js";
import { deploymentFields, limitFields, settingsFold, sourceFields, tierField, TIERS, trafficFold } from "../groups.js";
import { tool } from "../tool.js";

export function mount(root, page) {
  const { choices } = page;
  const paces = [
    { value: "rate", label: "A rate" },
    { value: "users", label: "Users" },
    { value: "own", label: "A job, or as traced" },
  ];
  const comparisons = [
    { value: "", label: "Nothing" },
    { value: "caches", label: "Caches" },
    { value: "routers", label: "Routers" },
  ];
  return tool(root, page, {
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
      when("pace", "rate", text("rate", "Requests a second")),
      when("pace", "users", text("users", "Users"), text("think_s", "Who think for, s", "0")),
      text("requests", "Requests in all", "Enough"),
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
}
