// The sets of fields that several pages have.
import { post, Refusal } from "./api.js";
import { h } from "./dom.js";
import { changed, field, fold, group, segments, select, when } from "./fields.js";
import { hardwarePicker, modelPicker } from "./picker.js";

const INPUT_STOPS = [50, 100, 250, 500, 1000, 2000, 4000, 8000, 16000, 32000, 64000, 128000];
const OUTPUT_STOPS = [10, 25, 50, 100, 250, 500, 1000, 2000, 4000, 8000, 16000];
const MIB = 2 ** 20;

/** The model, by name or as a pasted config.json. */
export function modelFields(settings) {
  settings.take("model");
  const box = h("textarea", {
    class: "control",
    name: "config",
    rows: 6,
    spellcheck: "false",
    placeholder: '{"model_type": "llama", …}',
  });
  const named = group(null, modelPicker(settings.choices, { placeholder: "Search by name or size" }));
  const pasted = group(null, field("config", "The model's config.json", box, { wide: true }));
  function showPasted(isPasted) {
    named.hidden = named.disabled = isPasted;
    pasted.hidden = pasted.disabled = !isPasted;
  }
  for (const [fieldset, label] of [
    [named, "Paste a config"],
    [pasted, "Search instead"],
  ]) {
    function swap() {
      showPasted(fieldset === named);
      (fieldset === named ? box : named.querySelector(".control")).focus();
      if (box.value) changed(box);
    }
    fieldset.querySelector(".field").append(h("button", { class: "link", type: "button", onclick: swap }, label));
  }
  box.addEventListener("filled", () => showPasted(Boolean(box.value)));
  return [named, pasted];
}

export const deploymentFields = (settings) => [
  modelFields(settings),
  hardwarePicker(settings.choices, { label: settings.take("hardware").label }),
  settings.field("weights"),
  settings.field("engine"),
];

export const lengthFields = (settings, options = {}) => [
  settings.slider("input_tokens", INPUT_STOPS, options),
  settings.slider("output_tokens", OUTPUT_STOPS, options),
];

/** Sends a log, or the files that make one up, and gives the server's key for it. */
async function uploaded(files, limitMib) {
  if (files.reduce((sum, file) => sum + file.size, 0) > limitMib * MIB) {
    throw new Refusal({
      message: `the ${files.length > 1 ? "files are" : "file is"} over the limit of ${limitMib} MiB`,
    });
  }
  const traces = [];
  for (const file of files)
    traces.push((await post(`/api/traces?${new URLSearchParams({ name: file.name })}`, file)).trace);
  return traces.length > 1 ? (await post("/api/traces/join", { traces })).trace : traces[0];
}

/** A setting whose value is the server's key for an uploaded file. */
function uploadField(settings, name, hint, { several = false, optional = false } = {}) {
  const limitMib = settings.choices.limits.upload_mib;
  const key = h("input", { type: "hidden", name, ...(!optional && { "data-needs": "choose a file" }) });
  const caption = h("span");
  const chooser = h("input", {
    type: "file",
    multiple: several,
    oninput: (event) => event.stopPropagation(),
    onchange: upload,
  });
  const whole = field(name, settings.take(name).label, chooser, {
    wide: true,
    hint,
    parts: h("div", { class: "drop" }, caption, chooser, key),
  });
  const showName = () => (caption.textContent = key.value.replace(/^.*?\//, "") || "Choose a file, or drop one here");
  let newest = null;
  async function upload() {
    const files = (newest = [...chooser.files]);
    if (!files.length) return;
    caption.textContent = `Reading ${files[0].name}…`;
    try {
      const trace = await uploaded(files, limitMib);
      if (files !== newest) return;
      key.value = trace;
      key.dispatchEvent(new Event("filled"));
      key.form.requestSubmit();
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      if (files !== newest) return;
      key.form.dispatchEvent(new CustomEvent("refused", { detail: Object.assign(error, { argument: name }) }));
    }
    chooser.value = "";
    showName();
  }
  key.addEventListener("filled", showName);
  if (optional) {
    function remove() {
      key.value = "";
      key.dispatchEvent(new Event("filled"));
      key.form.requestSubmit();
    }
    const button = h("button", { class: "link", type: "button", onclick: remove }, "Remove");
    key.addEventListener("filled", () => (button.hidden = !key.value));
    whole.append(button);
  }
  return whole;
}

function traceField(settings) {
  const limit = `up to ${settings.choices.limits.upload_mib} MiB`;
  const hint = `CSV or JSON Lines, or gzipped, ${limit}. For RAGPulse, choose all its files. It stays on this machine.`;
  return uploadField(settings, "trace", hint, { several: true });
}

const metricsFields = (settings) => [
  uploadField(settings, "metrics", "The text of vLLM's or SGLang's /metrics. The command line also reads Prometheus."),
  uploadField(settings, "before", "Optional: the figures are then those of the time in between.", { optional: true }),
  settings.field("window", { hint: "Between the dumps, or since the server started." }),
  settings.field("labels"),
];

/** Where requests come from. `source` only arranges the form. */
export const sourceFields = (settings) => [
  segments("source", "Requests", [
    { value: "lengths", label: "By length" },
    { value: "preset", label: "A preset" },
    { value: "trace", label: "A trace" },
    { value: "metrics", label: "Metrics" },
  ]),
  when("source", "preset", settings.field("preset", { wide: true, required: true })),
  when("source", ["lengths", "preset"], lengthFields(settings, { placeholder: "Usual" })),
  when("source", "trace", traceField(settings)),
  when("source", "metrics", metricsFields(settings)),
];

/** A preset has lengths of its own, so they start blank there and at `lengths` otherwise. */
export const lengthsFor = (source, lengths) =>
  source === "preset" ? { input_tokens: "", output_tokens: "" } : lengths;

export const lengthModes = (lengths) => ({
  of: (read) => (read("source") === "preset" ? "preset" : "lengths"),
  opening: { preset: lengthsFor("preset"), lengths },
});

export function trafficFold(settings, ...first) {
  const madeUp = when("source", "lengths", settings.field("spread"), settings.titled(["sharing"]));
  const replayed = when("source", "trace", settings.rest("trace"));
  return fold("More about the traffic", first, settings.rest("load"), madeUp, replayed);
}

export const tierField = (settings, tiers, blank) =>
  select("tier", settings.take("tier").label, tiers, blank, { wide: true });

export const TIERS = [
  { value: "realtime", label: "Realtime: 1 s, then 15 tok/s" },
  { value: "async", label: "Async: all within 30 s" },
  { value: "batch", label: "Batch: no limit" },
];
