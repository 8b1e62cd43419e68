// The sets of fields that several pages have.
import { post, Refusal } from "./api.js";
import { h } from "./dom.js";
import { changed, field, fileName, fold, group, segments, select, when } from "./fields.js";
import { hardwarePicker, modelPicker } from "./picker.js";

const INPUT_STOPS = [50, 100, 250, 500, 1000, 2000, 4000, 8000, 16000, 32000, 64000, 128000];
const OUTPUT_STOPS = [10, 25, 50, 100, 250, 500, 1000, 2000, 4000, 8000, 16000];
const MIB = 2 ** 20;

const textBox = (attributes) => h("textarea", { class: "control", rows: 6, spellcheck: "false", ...attributes });

/** What is typed may hold a key, so the form and the address get only what the server leaves of it. */
function commandField({ label }) {
  const cleaned = h("input", { type: "hidden", name: "command", "data-needs": "paste a command" });
  const box = textBox({ placeholder: "vllm serve Qwen/Qwen3-8B --max-model-len 32768", oninput: clean });
  async function clean(event) {
    event.stopPropagation();
    const command = box.value;
    try {
      const reply = await post("/api/command", { command });
      if (command !== box.value) return;
      cleaned.value = reply.command;
      changed(cleaned);
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      if (command !== box.value) return;
      Object.assign(cleaned, { value: "" }).dataset.needs = error.beside ?? error.message;
      changed(cleaned);
      box.form.dispatchEvent(new CustomEvent("refused", { detail: Object.assign(error, { argument: "command" }) }));
      return;
    }
    cleaned.dataset.needs = "paste a command";
  }
  cleaned.addEventListener("filled", () => (box.value = cleaned.value));
  const hint = "vLLM, SGLang or llama-server. It is never run, and keys are taken out. Other fields override it.";
  return field("command", label, box, { wide: true, hint, parts: [box, cleaned] });
}

/** The model by name, as a pasted config.json or, where the page takes one, in a launch command. */
export function modelFields(settings) {
  settings.take("model");
  const command = settings.take("command");
  const config = textBox({ name: "config", placeholder: '{"model_type": "llama", …}' });
  const ways = new Map([
    ["Search instead", group(null, modelPicker(settings.choices, { placeholder: "Search by name or size" }))],
    ["Paste a config", group(null, field("config", "The model's config.json", config, { wide: true }))],
    ...(command ? [["Paste a command", group(null, commandField(command))]] : []),
  ]);
  const [named, ...pasted] = ways.values();
  const valueOf = (fieldset) => fieldset.querySelector("[name]").value;
  function show(chosen) {
    for (const fieldset of ways.values()) fieldset.hidden = fieldset.disabled = fieldset !== chosen;
  }
  function swap(chosen) {
    show(chosen);
    chosen.querySelector(".control").focus();
    if (pasted.some(valueOf)) changed(chosen.querySelector("[name]"));
  }
  for (const fieldset of ways.values()) {
    const others = [...ways].filter(([, other]) => other !== fieldset && (fieldset === named || other === named));
    const button = ([label, other]) => h("button", { class: "link", type: "button", onclick: () => swap(other) }, label);
    fieldset.querySelector(".field").append(h("span", { class: "ways" }, others.map(button)));
  }
  for (const fieldset of pasted) {
    fieldset.querySelector("[name]").addEventListener("filled", () => show(pasted.find(valueOf) ?? named));
  }
  return [...ways.values()];
}

export const deploymentFields = (settings) => [
  modelFields(settings),
  hardwarePicker(settings.choices, { label: settings.take("hardware").label }),
  settings.field("weights"),
  settings.field("engine"),
];

export const NO_SPECULATION = "No speculative decoding";
export const METHODS = [
  { value: "mtp", label: "MTP: the model's own head" },
  { value: "eagle3", label: "EAGLE3: a separate head" },
  { value: "draft", label: "A smaller model" },
  { value: "ngram", label: "N-gram lookup" },
];

/** An empty box shows the acceptance length that the answer assumed. A Price page has a result for each deployment. */
export function showAssumedAcceptance({ form, answer }) {
  const box = form.element.elements.acceptance_length;
  const blank = box.placeholder;
  form.element.addEventListener("input", () => (box.placeholder = blank));
  answer.element.addEventListener("answered", ({ detail: { values, reply } }) => {
    const assumed = !values.acceptance_length && [reply.result].flat()[0]?.deployment?.acceptance_length;
    box.placeholder = assumed ? `${blank}: ${assumed.toFixed(1)}` : blank;
  });
}

/** The method, and once there is one, its settings. */
export function speculationFields(settings) {
  const methods = METHODS.map(({ value }) => value);
  const picker = modelPicker(settings.choices, {
    name: "draft_model",
    label: settings.take("draft_model").label,
    placeholder: "A small one of the same family",
  });
  const hint = "Tokens that a round yields, from 1 to one more than are drafted. Your engine logs it.";
  return [
    select("speculative", settings.take("speculative").label, METHODS, NO_SPECULATION, { wide: true }),
    when("speculative", "draft", picker),
    when(
      "speculative",
      methods,
      settings.field("speculative_tokens"),
      settings.field("text_kind"),
      settings.field("acceptance_length", { wide: true, hint }),
    ),
  ];
}

/** The prefill pool's size, and once it has one, its own layout and hardware. */
export function poolsFold(settings) {
  const hint = "They only read prompts, and the other replicas only write answers.";
  const size = settings.field("prefill_replicas", { wide: true, hint });
  const { key: name, label, blank: placeholder } = settings.take("prefill_hardware");
  const hardware = hardwarePicker(settings.choices, { name, label, placeholder });
  return fold(
    "Separate pools and network",
    size,
    when("prefill_replicas", /[1-9]/, hardware, settings.rest("pools")),
    settings.field("network_gb_s", { wide: true, hint: "Between machines, one way, for each." }),
  );
}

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
export function uploadField(settings, name, hint, { several = false, optional = false, onUpload = () => {} } = {}) {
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
  const showName = () => (caption.textContent = fileName(key.value) || "Choose a file, or drop one here");
  let newest = null;
  async function upload() {
    const files = (newest = [...chooser.files]);
    if (!files.length) return;
    caption.textContent = `Reading ${files[0].name}…`;
    try {
      const trace = await uploaded(files, limitMib);
      if (files !== newest) return;
      key.value = trace;
      onUpload(key.form);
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

/** The rate over time: an upload, or the built-in day. A trace has times of its own. */
export function curveField(settings) {
  const hint = "A file of rates, usage buckets or requests. Give a rate above only to scale it to that mean.";
  const onUpload = (form) => (form.elements.rate.value = "");
  const whole = uploadField(settings, "curve", hint, { optional: true, onUpload });
  const key = whole.querySelector("[name]");
  function useDaily() {
    key.value = "daily";
    key.dispatchEvent(new Event("filled"));
    changed(key);
  }
  const button = h("button", { class: "link", type: "button", onclick: useDaily }, "Use a typical day");
  key.addEventListener("filled", () => {
    button.hidden = Boolean(key.value);
    const isFile = Boolean(key.value) && key.value !== "daily";
    key.form.elements.rate.placeholder = isFile ? "The file's" : "";
    key.form.elements.rate.dataset.needs = isFile ? "" : "give a number";
  });
  whole.append(button);
  return when("source", ["lengths", "preset", "metrics"], whole);
}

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
