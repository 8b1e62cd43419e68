import { fold, segments, when } from "../fields.js";
import { curveField, deploymentFields, lengthModes, lengthsFor, sourceFields } from "../groups.js";
import { poolsFold, showAssumedAcceptance, speculationFields, tierField, TIERS, trafficFold } from "../groups.js";
import { Settings } from "../settings.js";
import { tool } from "../tool.js";

const LENGTHS = { input_tokens: "1000", output_tokens: "250" };
const OWN_PACES = { trace: "As in the trace", metrics: "As measured" };
const PACE_MODES = {
  of: (read) => (read("source") in OWN_PACES ? "replayed" : "made"),
  opening: { replayed: { pace: "own" }, made: { pace: "rate" } },
};

export function mount(root, page) {
  const settings = new Settings(page.choices, "simulate");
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
    settings,
    modes: [lengthModes(LENGTHS), PACE_MODES],
    defaults: ({ source = "preset" }) => ({
      ...{ model: "llama-3.1-8b", hardware: "h100", source, preset: "chat", pace: "rate", rate: "8", users: "50" },
      ...lengthsFor(source, LENGTHS),
    }),
    fields: [
      deploymentFields(settings),
      sourceFields(settings),
      segments("pace", "Arrivals", paces),
      when("pace", "rate", settings.slider("rate", [0.5, 1, 2, 3, 5, 8, 12, 20, 30, 50, 100], { required: true })),
      when(
        "pace",
        "users",
        settings.slider("users", [1, 2, 5, 10, 20, 50, 100, 200, 500, 1000], { required: true }),
        settings.slider("think_s", [0, 1, 2, 5, 10, 20, 30, 60]),
      ),
      settings.field("requests"),
      settings.field("replicas"),
      tierField(settings, TIERS, "None"),
      speculationFields(settings),
      segments("compare", "Side by side", comparisons),
      trafficFold(settings, settings.rest("start")),
      fold(
        "Day and night",
        curveField(settings),
        settings.field("target_rate"),
        when("target_rate", /\S/, settings.rest("scaling")),
      ),
      fold("Your own target", settings.rest("target")),
      fold("Caching and routing", settings.rest("caching")),
      poolsFold(settings),
      fold("More settings", settings.titled()),
    ],
  });

  // Left to itself, a trace keeps its own times and metrics their rate, and anything else is a job.
  const { form } = simulate;
  const own = form.element.querySelector("[name=pace][value=own]");
  const rename = () => (own.nextSibling.data = OWN_PACES[form.values().source] ?? "All at once");
  own.addEventListener("filled", rename);
  showAssumedAcceptance(simulate);
  return simulate;
}
