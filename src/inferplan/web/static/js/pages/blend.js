import { h } from "../dom.js";
import { fold, segments, select } from "../fields.js";
import { uploadField } from "../groups.js";
import { Settings } from "../settings.js";
import { tool } from "../tool.js";

const ACTION = "Measure";
const EXAMPLE = "inferplan blend HuggingFaceTB/SmolLM2-135M-Instruct examples/prompts.jsonl";

const notice = (title, text, command) =>
  h("div", { class: "empty" }, h("h2", {}, title), h("p", {}, text), command && h("p", {}, h("code", {}, command)));

function invitation({ install, models }) {
  if (install) {
    const text = "This page runs a real model. In your clone of inferplan, run this, and then load the page again:";
    return notice("Blend needs torch and transformers", text, install);
  }
  if (!models.length) {
    const text = "A page downloads nothing. It offers the models in this machine's Hugging Face cache. This adds one:";
    return notice("There is no model to run yet", text, EXAMPLE);
  }
  const text =
    "It runs the model here, reuses each document's KV cache as CacheBlend does, and compares the answers with a " +
    "full prefill's. Your clone has examples/prompts.jsonl to try.";
  return notice("Choose a file of prompts to measure", text);
}

export function mount(root, page) {
  const settings = new Settings(page.choices, "blend");
  const here = page.choices.blend;
  const ways = [
    { value: "values", label: "Values" },
    { value: "keys", label: "Keys, as LMCache" },
  ];
  const model = select("model", settings.take("model").label, here.models, here.models.length ? null : "None", {
    wide: true,
    hint: "Those in this machine's Hugging Face cache. The command line downloads others.",
  });
  const lines = 'Lines of {"documents": [...], "question": "...", "answer": optional}. It stays on this machine.';
  return tool(root, page, {
    title: "Blend",
    about: "What does CacheBlend cost in quality?",
    path: "/api/blend",
    working: "Blending",
    action: ACTION,
    empty: invitation(here),
    defaults: { model: here.models[0] ?? "", choose_by: "values" },
    fields: [
      model,
      uploadField(settings, "prompts", lines),
      segments("choose_by", settings.take("choose_by").label, ways),
      settings.field("tolerance", { wide: true, hint: "The most that answers may diverge, in nats a token." }),
      fold(
        "More settings",
        settings.field("shares", { wide: true, hint: "With commas. 0, 0.15 and 1 are always tried." }),
        settings.rest("blending"),
      ),
    ],
  });
}
