import { h } from "../dom.js";
import { fold, segments, when } from "../fields.js";
import { curveField, lengthModes, lengthsFor, modelFields, sourceFields } from "../groups.js";
import { tierField, TIERS, trafficFold } from "../groups.js";
import { hardwarePicker } from "../picker.js";
import { Settings } from "../settings.js";
import { tool } from "../tool.js";

const LENGTHS = { input_tokens: "2000", output_tokens: "300" };
const PACES = [
  { value: "rate", label: "A rate" },
  { value: "users", label: "Users" },
  { value: "daily", label: "Per day" },
  { value: "job", label: "A job" },
];
// A job has a deadline in place of a latency target.
const TARGET_MODES = {
  of: (read) => (read("pace") === "job" && !["trace", "metrics"].includes(read("source")) ? "job" : "service"),
  opening: { job: { tier: "batch" }, service: { tier: "realtime" } },
};

export function mount(root, page) {
  const settings = new Settings(page.choices, "plan");
  const action = "Find the cheapest";
  const invitation =
    "It tries every instance, layout and format in the catalog, and simulates the ones that could win.";
  return tool(root, page, {
    title: "Plan",
    about: "What is the cheapest way to meet a target?",
    path: "/api/plan",
    working: "Searching",
    action,
    empty: h(
      "div",
      { class: "empty" },
      h("h2", {}, `Describe the load, then press “${action}”`),
      h("p", {}, invitation),
    ),
    local: ["source", "pace"],
    settings,
    modes: [lengthModes(LENGTHS), TARGET_MODES],
    defaults: ({ source = "lengths", pace }) => ({
      ...{ model: "llama-3.3-70b", source, preset: "chat", requests: "1m", deadline_h: "10" },
      ...{ pace: "rate", rate: "20", users: "300", think_s: "30", tokens_per_day: "1b" },
      ...TARGET_MODES.opening[pace === "job" ? "job" : "service"],
      ...lengthsFor(source, LENGTHS),
    }),
    fields: [
      modelFields(settings),
      sourceFields(settings),
      when(
        "source",
        ["lengths", "preset"],
        segments("pace", "Load", PACES),
        when("pace", "rate", settings.field("rate", { wide: true, required: true })),
        when("pace", "users", settings.field("users", { required: true }), settings.field("think_s")),
        when("pace", "daily", settings.field("tokens_per_day", { required: true })),
        when("pace", "job", settings.field("requests"), settings.field("deadline_h")),
      ),
      tierField(settings, [...TIERS, { value: "all", label: "All three, side by side" }], "Only my own limits"),
      trafficFold(settings, settings.field("peak")),
      fold(
        "Day and night",
        curveField(settings),
        settings.field("autoscale"),
        when("autoscale", "true", settings.field("cold_start_s", { wide: true })),
      ),
      fold("Your own target", settings.rest("target"), settings.rest("sizing")),
      fold("Speculative decoding", settings.rest("speculation")),
      fold("Prices and budget", settings.rest("prices")),
      fold(
        "Where to look",
        hardwarePicker(page.choices, {
          label: settings.take("hardware").label,
          placeholder: "Any; or h100, l40s, …",
          several: true,
        }),
        settings.field("providers", { wide: true, hint: page.choices.provider.join(", ") }),
        settings.rest("search"),
        settings.titled(),
      ),
    ],
  });
}
