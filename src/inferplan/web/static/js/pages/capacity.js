import { h } from "../dom.js";
import { fold, segments, when } from "../fields.js";
import { deploymentFields, lengthModes, lengthsFor, sourceFields } from "../groups.js";
import { poolsFold, showAssumedAcceptance, speculationFields, tierField, TIERS, trafficFold } from "../groups.js";
import { Settings } from "../settings.js";
import { tool } from "../tool.js";

const LENGTHS = { input_tokens: "2000", output_tokens: "300" };
const PACES = [
  { value: "rate", label: "A rate" },
  { value: "users", label: "Users" },
  { value: "unknown", label: "Not known" },
];
const PACE_MODES = {
  of: (read) => (read("source") === "metrics" ? "measured" : "stated"),
  opening: { measured: { pace: "unknown" }, stated: { pace: "rate" } },
};

export function mount(root, page) {
  const settings = new Settings(page.choices, "capacity");
  const action = "Find the limit";
  const invitation =
    "It raises the load until the target is missed, then tries other layouts, formats, batch limits, routers and " +
    "drafters on the same GPUs.";
  settings.take("requests");
  const capacity = tool(root, page, {
    title: "Capacity",
    about: "How much more can your GPUs carry?",
    path: "/api/capacity",
    working: "Searching",
    action,
    empty: h(
      "div",
      { class: "empty" },
      h("h2", {}, `Describe what you run, then press “${action}”`),
      h("p", {}, invitation),
    ),
    local: ["source", "pace"],
    settings,
    modes: [lengthModes(LENGTHS), PACE_MODES],
    defaults: ({ source = "lengths" }) => ({
      ...{ model: "llama-3.3-70b", hardware: "8xh100", source, preset: "chat", tier: "realtime" },
      ...{ pace: source === "metrics" ? "unknown" : "rate", rate: "4", users: "100", think_s: "30" },
      ...lengthsFor(source, LENGTHS),
    }),
    fields: [
      deploymentFields(settings),
      settings.field("tp"),
      settings.field("replicas"),
      speculationFields(settings),
      sourceFields(settings),
      when(
        "source",
        ["lengths", "preset", "metrics"],
        segments("pace", "Today's load", PACES),
        when("pace", "rate", settings.field("rate", { wide: true, required: true })),
        when("pace", "users", settings.field("users"), settings.field("think_s")),
      ),
      tierField(settings, TIERS, "Only my own limits"),
      trafficFold(settings),
      fold("Your own target", settings.rest("target")),
      fold("Caching and routing", settings.rest("caching")),
      poolsFold(settings),
      fold("More settings", settings.titled()),
    ],
  });
  const { form } = capacity;
  const unstated = form.element.querySelector("[name=pace][value=unknown]");
  const rename = () => (unstated.nextSibling.data = form.values().source === "metrics" ? "As measured" : "Not known");
  unstated.addEventListener("filled", rename);
  showAssumedAcceptance(capacity);
  return capacity;
}
