/** An SVG element. */
export function svg(tag, attributes = {}, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat());
  return element;
}

const ICONS = {
  play: "M5 3l8 5-8 5z",
  pause: "M5.5 3.5v9M10.5 3.5v9",
  hurry: "M3 4l4 4-4 4M9 4l4 4-4 4",
  skip: "M4 4l5 4-5 4zM12 4v8",
  restart: "M3.5 6.5A5 5 0 1 1 3.4 10M3 3v3.8h3.8",
  check: "M3.5 8.5l3 3 6-7",
  cross: "M4.5 4.5l7 7M11.5 4.5l-7 7",
  flame: "M8 2.5c.5 2.5 3.8 4 3.8 7.2a3.8 3.8 0 0 1-7.6 0C4.2 8 5 7 6 6.2 7 5.3 7.8 4 8 2.5z",
};

export const icon = (name) => svg("svg", { class: "k-icon", viewBox: "0 0 16 16", "aria-hidden": true }, svg("path", { d: ICONS[name] }));

const stillness = matchMedia("(prefers-reduced-motion: reduce)");

/** Animates, unless the user has asked for less motion. Resolves when it is over. */
export function move(element, keyframes, duration) {
  if (stillness.matches) return Promise.resolve();
  return element.animate(keyframes, { duration, easing: "ease-out" }).finished.catch(() => {});
}

/** Changes a text only if it differs, which spares the layout. */
export function write(element, text) {
  if (element.textContent !== String(text)) element.textContent = text;
}

const NUMBER = new Intl.NumberFormat("en", { maximumSignificantDigits: 3, maximumFractionDigits: 2, roundingPriority: "lessPrecision" });
export const figure = (number) => NUMBER.format(number);
export const usd = (amount) => `$${amount.toFixed(amount < 0.1 ? 3 : 2)}`;
export const percent = (share) => `${100 * share}%`;
