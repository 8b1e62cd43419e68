import { h } from "../dom.js";
import { checkbox, fold, group, segments, select, text, when } from "../fields.js";
import { limitFields, modelFields, sourceFields, tierField, TIERS, trafficFold } from "../groups.js";
import { hardwarePicker } from "../picker.js";
import { tool } from "../tool.js";

const PACES = [
  { value: "rate", label: "A rate" },
  { value: "users", label: "Users" },
  { value: "daily", label: "Per day" },
  { value: "job", label: "A job" },
];

export function mount(root, page) {
  const { choices } = page;
  const action = "Find the cheapest";
  const invitation =
    "It tries every instance, layout and format in the catalog, and simulates the ones that could win.";
  const plan = tool(root, page, {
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
    defaults: {
      ...{ model: "llama-3.3-70b", source: "lengths", input_tokens: "2000", output_tokens: "300", preset: "chat" },
      ...{ pace: "rate", rate: "20", users: "300", think_s: "30", tokens_per_day: "1b", tier: "realtime" },
      ...{ requests: "1m", deadline_h: "10" },
    },
    fields: [
      modelFields(choices),
      sourceFields(choices),
      when(
        "source",
        ["lengths", "preset"],
        segments("pace", "Load", PACES),
        when("pace", "rate", text("rate", "Requests a second", "", { wide: true, required: true })),
        when("pace", "users", text("users", "Users", "", { required: true }), text("think_s", "Who think for, s", "0")),
        when("pace", "daily", text("tokens_per_day", "Tokens a day, in and out", "", { wide: true, required: true })),
        when("pace", "job", text("requests", "Requests"), text("deadline_h", "Within, hours", "Any")),
      ),
      tierField([...TIERS, { value: "all", label: "All three, side by side" }], "Only my own limits"),
      fold(
        "Your own target",
        limitFields(),
        text("margin", "Safety margin", "0.15"),
        text("spare", "Spare replicas", "0"),
      ),
      trafficFold(text("peak", "Peak over average", "1")),
      fold(
        "Where to look",
        hardwarePicker(choices, { label: "Only this hardware", placeholder: "Any; or h100, l40s, …", several: true }),
        text("providers", "Only these clouds", "Any; or aws, gcp, …", {
          wide: true,
          hint: choices.provider.join(", "),
        }),
        select("engine", "Engine", choices.engine, "vLLM"),
        text("top", "Cards to list", "4"),
        text("weights", "Weights to try", "Its own, fp8"),
        text("kv", "KV formats to try", "bf16, fp8"),
        text("max_model_len", "Context", "As needed"),
        text("memory_fraction", "Memory share", "Default"),
        select("reuse", "Reuse", choices.reuse, "Default"),
        select("router", "Router", choices.router, "Default"),
      ),
      fold(
        "Prices and budget",
        text("budget_usd", "Budget, $ a month", "Any"),
        text("discount", "Discount, 0 to 1", "0"),
        checkbox("spot", "Use spot prices"),
        text("prices", "Your own prices, $/hour", "h100=2.10, l40s=0.80", { wide: true }),
        text("api_price", "An API's $/M tokens, in and out", "0.15, 0.60", { wide: true }),
        group(
          "If you buy the hardware",
          text("purchase_usd", "One machine, $"),
          text("lifetime_years", "Lasts for, years", "3"),
          text("usd_per_kwh", "Power, $/kWh", "0.15"),
        ),
      ),
    ],
  });

  // A job has a deadline in place of a latency target.
  function onPace({ target }) {
    const [from, to] = target.value === "job" ? ["realtime", "batch"] : ["batch", "realtime"];
    if (target.name === "pace" && plan.form.values().tier === from) plan.form.set({ tier: to });
  }
  plan.form.element.addEventListener("input", onPace, true);
  return plan;
}
