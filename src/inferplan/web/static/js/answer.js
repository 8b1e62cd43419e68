import { ask, Refusal } from "./api.js";
import { drawCharts } from "./chart.js";
import "./copy.js";
import { h } from "./dom.js";
import { sentence } from "./form.js";
import { patch } from "./patch.js";

/** Where a page's answer shows. Only the newest question can change it. */
export class Answer {
  #asking = null;

  constructor({ path, form, working, empty }) {
    Object.assign(this, { path, form });
    this.progress = h("progress", { max: 1, "aria-label": working });
    const cancel = h("button", { class: "button small", type: "button", onclick: () => this.#cancel() }, "Cancel");
    this.status = h("div", { class: "status", hidden: true }, working, this.progress, cancel);
    this.notice = h("p", { class: "notice", role: "status" });
    this.spoken = h("p", { class: "unseen", role: "status" });
    this.view = h("div", { class: "view" }, empty);
    // On a phone the answer is below the form, so its first line stays in sight until the rest is.
    this.peek = h("button", { class: "peek", type: "button", onclick: () => this.element.scrollIntoView() });
    const parts = [this.status, this.notice, this.spoken, this.view, this.peek];
    this.element = h("section", { class: "answer", "aria-label": "Answer" }, parts);
    const below = (entries) => (this.peek.hidden = entries.at(-1).isIntersecting);
    new IntersectionObserver(below, { rootMargin: "100000px 0px -110px 0px" }).observe(this.element);
  }

  /** Asks after `delayMs`, and drops any earlier question at once. */
  ask(values, delayMs = 0) {
    this.#stop();
    const asking = (this.#asking = new AbortController());
    this.#setBusy(true);
    setTimeout(() => asking.signal.aborted || this.#fetch(values, asking.signal), delayMs);
  }

  /** Stops any work, and dims an answer that is no longer the form's. */
  setAside(message, isError = false) {
    this.#stop();
    this.#setBusy(false);
    this.element.classList.toggle("stale", this.hasAnswer);
    this.#tell(message, isError);
  }

  /** Shows a Refusal beside its field or, if it has none, above the answer. */
  refuse(refusal) {
    const label = this.form.showError(refusal);
    this.setAside(label ? `“${label}” needs another look.` : sentence(refusal), !label);
  }

  get hasAnswer() {
    return Boolean(this.view.querySelector(".headline"));
  }

  async #fetch(values, signal) {
    try {
      const reply = await ask(this.path, values, signal, (share) => signal.aborted || (this.progress.value = share));
      if (!signal.aborted) this.#show(reply, values);
    } catch (error) {
      if (signal.aborted) return;
      if (!(error instanceof Refusal)) throw error;
      this.refuse(error);
    }
  }

  #show(reply, values) {
    this.#asking = null;
    this.form.showError(null);
    this.element.classList.remove("stale");
    this.#tell("");
    patch(this.view, reply.html);
    this.peek.textContent = this.spoken.textContent = this.view.querySelector("h2").textContent;
    drawCharts(this.view);
    this.#setBusy(false);
    this.element.dispatchEvent(new CustomEvent("answered", { detail: { values, reply } }));
  }

  #cancel() {
    this.setAside("Cancelled.");
    this.form.element.querySelector("[type=submit]")?.focus();
  }

  #stop() {
    this.#asking?.abort();
    this.#asking = null;
  }

  #setBusy(busy) {
    this.element.setAttribute("aria-busy", busy);
    this.status.hidden = !busy;
    this.progress.removeAttribute("value");
  }

  #tell(message, isError = false) {
    this.notice.textContent = message;
    this.notice.classList.toggle("bad", isError);
  }
}
