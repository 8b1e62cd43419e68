// A line across a chart that can be dragged, or moved with the arrow keys, to choose a speed.
import { h } from "./dom.js";

const rounded = (speed) => Number(speed.toPrecision(2));

/** `onMove(speed)` is called as it moves. `place(chart, layout, speed)` puts it on a chart that has just been drawn. */
export function speedHandle(onMove) {
  const label = h("span");
  const handle = h(
    "div",
    { class: "handle", role: "slider", tabindex: 0, "aria-label": "Target speed", "aria-valuemin": 0 },
    label,
  );
  let scale = null;
  let speed = null;
  let dragging = false;

  function show() {
    const share = speed ? Math.min(1, speed / scale.most) : 0.5;
    handle.style.left = `${scale.left + share * scale.width}px`;
    handle.style.setProperty("--shift", `${-20 - 60 * share}%`);
    handle.classList.toggle("unset", !speed);
    label.textContent = speed ? `‹ ${speed} tok/s ›` : "‹ Drag to set a target ›";
    handle.ariaValueMax = rounded(scale.most);
    handle.ariaValueNow = speed || 0;
    handle.ariaValueText = speed ? `${speed} tokens a second` : "none";
  }

  function moveTo(wanted) {
    // Short of the end, since the axis grows to hold a target that reaches it.
    const next = rounded(Math.min(0.93 * scale.most, Math.max(scale.most / 100, wanted)));
    if (next === speed) return;
    speed = next;
    show();
    onMove(speed);
  }

  handle.addEventListener("pointerdown", (event) => handle.setPointerCapture(event.pointerId));
  handle.addEventListener("gotpointercapture", () => (dragging = true));
  handle.addEventListener("lostpointercapture", () => (dragging = false));
  handle.addEventListener("pointermove", ({ clientX }) => {
    const x = clientX - handle.parentElement.getBoundingClientRect().left - scale.left;
    if (dragging) moveTo((x / scale.width) * scale.most);
  });
  handle.addEventListener("keydown", (event) => {
    const direction = { ArrowRight: 1, ArrowUp: 1, ArrowLeft: -1, ArrowDown: -1 }[event.key];
    if (!direction) return;
    event.preventDefault();
    const from = speed || scale.most / 2;
    moveTo(from + direction * 10 ** (Math.floor(Math.log10(from * (1 + direction / 1000))) - 1));
  });

  return function place(chart, { margin, width, xaxis }, current) {
    scale = { left: margin.l, width: width - margin.l - margin.r, most: xaxis.range[1] };
    if (!dragging) speed = current;
    Object.assign(handle.style, { top: `${margin.t}px`, bottom: `${margin.b}px` });
    if (handle.parentElement !== chart) chart.append(handle);
    show();
  };
}
