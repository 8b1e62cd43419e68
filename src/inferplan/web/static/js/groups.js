// The sets of fields that several pages have.
import { addressOf } from "./address.js";
import { post, Refusal } from "./api.js";
import { h } from "./dom.js";
import { changed, field, fold, group, segments, select, slider, text, when } from "./fields.js";
import { sentence } from "./form.js";
import { hardwarePicker, modelPicker } from "./picker.js";

const INPUT_STOPS = [50, 100, 250, 500, 1000, 2000, 4000, 8000, 16000, 32000, 64000, 128000];
const OUTPUT_STOPS = [10, 25, 50, 100, 250, 500, 1000, 2000, 4000, 8000, 16000];
const MIB = 2 ** 20;

/** The model, by name or as a pasted config.json. */
export function modelFields(choices) {
  const box = h("textarea", {
    class: "control",
    name: "config",
    rows: 6,
    spellcheck: "false",
    placeholder: '{"model_type": "llama", …}',
  });
  const named = group(null, modelPicker(choices, { placeholder: "Search by name or size" }));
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

export const deploymentFields = (choices) => [
  modelFields(choices),
  hardwarePicker(choices),
  select("weights", "Weights", choices.weights, "As published"),
  select("engine", "Engine", choices.engine, "The usual"),
];

export const lengthFields = () => [
  slider("input_tokens", "Tokens in a prompt", INPUT_STOPS),
  slider("output_tokens", "Tokens in an answer", OUTPUT_STOPS),
];

/** The rest of a deployment's settings, folded away. `replicas` is false where the page shows that field itself. */
export const settingsFold = (choices, { first = [], replicas = true } = {}) =>
  fold(
    "More settings",
    first,
    select("kv", "KV cache format", choices.kv, "The usual"),
    text("usd_per_hour", "Price, $/hour", "From catalog"),
    text("weights_gib", "Checkpoint, GiB", "Worked out"),
    text("engine_version", "Engine version", "Newest"),
    group(
      "Each device",
      text("memory_gb", "Memory, GiB", "From catalog"),
      text("bandwidth_gb_s", "Bandwidth, GB/s", "From catalog"),
      text("tflops_16", "16-bit TFLOPS", "From catalog"),
    ),
    group(
      "Parallelism",
      text("tp", "Tensor (tp)", "Automatic"),
      text("pp", "Pipeline (pp)", "Automatic"),
      text("ep", "Expert (ep)", "1"),
      text("attention_dp", "Attention DP", "1"),
      replicas && text("replicas", "Replicas", "Automatic"),
    ),
    group(
      "Limits",
      text("max_model_len", "Context", "As needed"),
      text("max_num_seqs", "Most sequences", "Default"),
      text("max_batched_tokens", "Tokens in a step", "Default"),
      text("memory_fraction", "Memory share", "Default"),
      text("kv_tokens", "KV pool, tokens", "Worked out"),
    ),
    group(
      "llama.cpp and MLX",
      text("gpu_layers", "Layers on GPU", "All"),
      text("cpu_moe_layers", "Expert layers in RAM", "0"),
      text("host_bandwidth_gb_s", "RAM, GB/s", "Typical"),
      text("micro_batch", "Micro-batch", "Default"),
      select("backend", "Backend", ["cuda", "rocm", "vulkan", "metal", "cpu"], "The usual"),
      select("flash_attention", "Flash attention", [{ value: "false", label: "Off" }], "On"),
    ),
  );

function traceField(limitMib) {
  const key = h("input", { type: "hidden", name: "trace", "data-needs": "choose a file" });
  const caption = h("span");
  const chooser = h("input", { type: "file", oninput: (event) => event.stopPropagation(), onchange: upload });
  const hint = `CSV or JSON Lines, or gzipped, up to ${limitMib} MiB. It stays on this machine.`;
  const whole = field("trace", "Request log", chooser, {
    wide: true,
    hint,
    parts: h("div", { class: "drop" }, caption, chooser, key),
  });
  const showName = () => (caption.textContent = key.value.replace(/^.*?\//, "") || "Choose a file, or drop one here");
  let newest = null;
  async function upload() {
    const file = (newest = chooser.files[0]);
    if (!file) return;
    caption.textContent = `Reading ${file.name}…`;
    try {
      if (file.size > limitMib * MIB) throw new Refusal({ message: `the file is over the limit of ${limitMib} MiB` });
      const { trace } = await post(`/api/traces?${new URLSearchParams({ name: file.name })}`, file);
      if (file !== newest) return;
      key.value = trace;
      key.form.requestSubmit();
    } catch (error) {
      whole.querySelector(".error").textContent = sentence(error);
    }
    chooser.value = "";
    showName();
  }
  key.addEventListener("filled", showName);
  return whole;
}

/** Where requests come from. `source` only arranges the form. */
export const sourceFields = (choices) => [
  segments("source", "Requests", [
    { value: "lengths", label: "By length" },
    { value: "preset", label: "A preset" },
    { value: "trace", label: "A trace" },
  ]),
  when("source", "lengths", lengthFields()),
  when("source", "preset", select("preset", "Typical traffic", choices.preset, null, { wide: true })),
  when("source", "trace", traceField(choices.limits.upload_mib)),
];

export const trafficFold = (...first) =>
  fold(
    "More about the traffic",
    first,
    text("seed", "Seed", "0"),
    when(
      "source",
      "lengths",
      text("spread", "Spread of lengths", "0"),
      text("burstiness", "Burstiness", "1 is Poisson"),
      group(
        "What prompts share",
        text("system_tokens", "System prompt", "0 tokens"),
        text("turns", "Turns of a chat", "1"),
        text("prefix_tokens", "Group's prefix", "0 tokens"),
        text("prefix_groups", "Groups", "1"),
        text("documents", "Documents each", "0"),
        text("document_tokens", "Tokens in each", "512"),
        text("document_pool", "From a pool of", "1,000"),
      ),
    ),
    when(
      "source",
      "trace",
      text("speed", "Replay speed", "1"),
      select("time_unit", "Unit of times", ["s", "ms", "us", "ns"], "Recognise"),
      text("start_s", "Start at, s", "0"),
      text("duration_s", "Replay for, s", "All"),
      text("columns", "Columns not recognised", "input=size,time=when", { wide: true }),
    ),
  );

export const tierField = (tiers, blank) => select("tier", "Latency target", tiers, blank, { wide: true });

export const limitFields = () => [
  text("ttft_ms", "First token, ms", "Any"),
  text("tok_s", "Speed, tok/s", "Any"),
  text("e2e_s", "Whole answer, s", "Any"),
  text("percentile", "For % of requests", "99"),
];

export const TIERS = [
  { value: "realtime", label: "Realtime: 1 s, then 15 tok/s" },
  { value: "async", label: "Async: all within 30 s" },
  { value: "batch", label: "Batch: no limit" },
];

/** Links below an answer that take its question to other pages. `targets` maps a page to its label and extra state. */
export function onward(answer, targets) {
  const links = h("nav", { class: "onward", "aria-label": "Go on with this question" });
  answer.element.append(links);
  answer.element.addEventListener("answered", ({ detail }) => {
    const link = ([name, [label, state]]) =>
      h("a", { class: "button", href: addressOf(name, { ...state, ...detail.values }) }, `${label} →`);
    links.replaceChildren(...Object.entries(targets).map(link));
  });
}
