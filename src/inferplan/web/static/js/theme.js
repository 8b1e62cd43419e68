// A classic script, so that it runs before the first paint. The theme follows the system until the button is pressed.
(() => {
  const root = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)");
  const systemTheme = () => (system.matches ? "dark" : "light");
  const current = () => root.dataset.theme ?? systemTheme();

  function remembered(act) {
    try {
      return act(localStorage);
    } catch {
      return null; // storage can be turned off
    }
  }

  function announce() {
    document.querySelector(".theme")?.setAttribute("aria-pressed", current() === "dark");
    dispatchEvent(new Event("themechange"));
  }

  function toggle() {
    const next = current() === "dark" ? "light" : "dark";
    if (next === systemTheme()) {
      delete root.dataset.theme;
      remembered((store) => store.removeItem("inferplan-theme"));
    } else {
      root.dataset.theme = next;
      remembered((store) => store.setItem("inferplan-theme", next));
    }
    announce();
  }

  const chosen = remembered((store) => store.getItem("inferplan-theme"));
  if (chosen) root.dataset.theme = chosen;
  system.addEventListener("change", announce);
  addEventListener("DOMContentLoaded", () => {
    document.querySelector(".theme").addEventListener("click", toggle);
    announce();
  });
})();
