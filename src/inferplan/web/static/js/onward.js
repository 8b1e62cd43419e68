// Links that take a question to another page.
import { addressOf } from "./address.js";

const UPLOADS = ["trace", "metrics", "before", "curve"];

/** The choices that arrange a form so that it shows these settings. */
function arrangement(page, state) {
  const source = ["trace", "metrics", "preset"].find((key) => state[key]) ?? "lengths";
  if (page === "simulate") return { source, pace: state.users ? "users" : state.rate ? "rate" : "own" };
  if (page === "plan") return { source, pace: state.users ? "users" : state.requests ? "job" : "rate" };
  if (page === "capacity") return { source, pace: state.users ? "users" : state.rate ? "rate" : "unknown" };
  return {};
}

/** Gives each link under `view` its address. A pasted config and an upload are known only from the `asked` values. */
export function addressLinks(view, { model, config, ...asked }) {
  for (const link of view.querySelectorAll("a[data-page]")) {
    const { page, state: text } = link.dataset;
    const own = JSON.parse(text);
    const uploads = Object.fromEntries(UPLOADS.filter((key) => own[key]).map((key) => [key, asked[key]]));
    const state = { ...(!own.model && !own.command && (config ? { config } : { model })), ...own, ...uploads };
    link.href = addressOf(page, { ...state, ...arrangement(page, state), exact: "true" });
  }
}
