import { h } from "../dom.js";
import { changed, fold, group, select, text, when } from "../fields.js";
import { deploymentFields, lengthFields, tierField, TIERS } from "../groups.js";
import { METHODS, NO_SPECULATION, poolsFold, showAssumedAcceptance, speculationFields } from "../groups.js";
import { speedHandle } from "../handle.js";
import { hardwarePicker, modelPicker } from "../picker.js";
import { Settings } from "../settings.js";
import { CUSTOM } from "../ties.js";
import { tool } from "../tool.js";

const OFF = { value: "off", label: NO_SPECULATION };

/** Fields for further deployments, each shown once it is asked for or filled in. */
function comparedFields(choices) {
  const add = h("button", { class: "button wide", type: "button", onclick: addOne }, "Compare another deployment");
  const rowOf = (name) => choices.fields.price.find(({ key }) => key === name);
  const slots = Array.from({ length: choices.limits.compared - 1 }, (_, index) => slot(index + 2));
  const controls = (fieldset) => [...fieldset.querySelectorAll("[name]")];

  function slot(place) {
    const same = "The same";
    function own(key, blank = same) {
      const { label, menu } = rowOf(key);
      return menu.length ? select(`${key}.${place}`, label, menu, blank) : text(`${key}.${place}`, label, blank);
    }
    const figures = ["memory_gb", "bandwidth_gb_s", "tflops_16"].map((key) => own(key, ""));
    const fieldset = group(
      `Deployment ${place}`,
      hardwarePicker(choices, { name: `hardware.${place}`, placeholder: same }),
      when(`hardware.${place}`, CUSTOM, figures, own("tflops_8", "None"), own("stack", rowOf("stack").blank)),
      own("weights"),
      own("engine"),
      modelPicker(choices, { name: `model.${place}`, placeholder: same }),
      select(`speculative.${place}`, rowOf("speculative").label, [OFF, ...METHODS], same, { wide: true }),
      when(
        `speculative.${place}`,
        "draft",
        modelPicker(choices, { name: `draft_model.${place}`, label: rowOf("draft_model").label, placeholder: same }),
      ),
      own("tp", "Automatic"),
      own("usd_per_hour", "Automatic"),
    );
    const remove = h("button", { class: "link", type: "button", "aria-label": `Remove deployment ${place}` }, "Remove");
    remove.addEventListener("click", () => {
      for (const control of controls(fieldset)) {
        control.value = "";
        control.dispatchEvent(new Event("filled"));
      }
      changed(fieldset);
      add.focus();
    });
    fieldset.querySelector(".field").append(remove);
    fieldset.addEventListener(
      "filled",
      () =>
        reveal(
          fieldset,
          controls(fieldset).some(({ value }) => value),
        ),
      true,
    );
    return fieldset;
  }

  function reveal(fieldset, isShown) {
    fieldset.hidden = !isShown;
    add.hidden = slots.every((each) => !each.hidden);
  }

  function addOne() {
    const next = slots.find((each) => each.hidden);
    reveal(next, true);
    next.querySelector(".control").focus();
  }

  return [slots, add];
}

export function mount(root, page) {
  const settings = new Settings(page.choices, "price");
  const price = tool(root, page, {
    title: "Price",
    about: "What does a faster answer cost?",
    path: "/api/price",
    working: "Simulating",
    delayMs: 200,
    settings,
    defaults: { model: "llama-3.3-70b", hardware: "h200", input_tokens: "1000", output_tokens: "250" },
    fields: [
      deploymentFields(settings),
      lengthFields(settings),
      settings.slider("tok_s", [5, 10, 15, 20, 25, 30, 40, 50, 75, 100, 150, 200], {
        label: "Target: tok/s for each user",
        placeholder: "None",
      }),
      speculationFields(settings),
      comparedFields(page.choices),
      fold("More about the target", tierField(settings, TIERS, "None"), settings.rest("target"), settings.rest("load")),
      poolsFold(settings),
      fold("More settings", settings.titled()),
    ],
  });
  showAssumedAcceptance(price);
  const place = speedHandle((speed) => price.change({ tok_s: speed }, "tok_s"));
  root.addEventListener("drawn", ({ target, detail }) => {
    if (target === root.querySelector(".chart")) place(target, detail, Number(price.form.values().tok_s) || null);
  });
  return price;
}
