import { addressOf, stateOf } from "./address.js";
import { get } from "./api.js";
import { h } from "./dom.js";
import { PAGES } from "./pages.js";

const main = document.querySelector("main");
const choices = get("/api/choices");
const links = {};
const mounted = {};
let shown = null;

const currentName = () => location.pathname.slice(1) || "estimate";

async function mount(name) {
  const root = h("div", { class: "page", id: `${name}-page`, hidden: true });
  const [module, loaded] = await Promise.all([import(PAGES[name].module), choices]);
  function remember(state, { replace = false } = {}) {
    const address = addressOf(name, state);
    links[name].href = address;
    if (name !== currentName() || address === location.pathname + location.search + location.hash) return;
    history[replace ? "replaceState" : "pushState"](null, "", address);
  }
  main.append(root);
  return { root, ...(await module.mount(root, { choices: loaded, remember })) };
}

async function route() {
  const name = currentName();
  const page = await (mounted[name] ??= mount(name));
  if (name !== currentName()) return;
  if (shown && shown !== page) {
    shown.root.hidden = true;
    shown.hide?.();
  }
  for (const [other, link] of Object.entries(links)) {
    if (other === name) link.setAttribute("aria-current", "page");
    else link.removeAttribute("aria-current");
  }
  document.title = `${PAGES[name].title} · inferplan`;
  page.root.hidden = false;
  shown = page;
  page.show(stateOf(location));
}

function follow(event) {
  const link = event.target.closest("a[href]");
  if (!link || event.metaKey || event.ctrlKey || event.shiftKey || event.altKey) return;
  if (link.matches(".skip")) {
    event.preventDefault();
    main.focus();
  } else if (link.origin === location.origin && Object.hasOwn(PAGES, link.pathname.slice(1))) {
    event.preventDefault();
    if (link.href !== location.href) history.pushState(null, "", link.href);
    scrollTo(0, 0);
    if (main.contains(link)) main.focus({ preventScroll: true });
    route();
  }
}

for (const [name, { title }] of Object.entries(PAGES)) links[name] = h("a", { href: `/${name}` }, title);
document.querySelector(".top nav").append(...Object.values(links));
document.addEventListener("click", follow);
addEventListener("popstate", route);
route();
