// The line of orders, as tickets on a rail. The head of the line is on the left.
import { h } from "../dom.js";
import { move, percent, write } from "./shapes.js";

const IMPATIENT = 0.35;

export class Line {
  #tickets = new Map();
  #rail = h("div", { class: "rail", "aria-hidden": "true" });
  #count = h("span");
  #news = h("p", { class: "k-news" });
  element = h("section", { class: "line" }, h("header", {}, h("h3", {}, "The line"), this.#count, this.#news), this.#rail);

  load(run) {
    this.run = run;
  }

  draw({ line, waiting, news }, tick, animated) {
    write(this.#news, news);
    const here = new Set(line.map(([order]) => order));
    for (const [order, ticket] of this.#tickets) {
      if (here.has(order)) continue;
      this.#tickets.delete(order);
      if (animated) this.#dismiss(ticket, this.run.fates[order]?.[0] === "walked-out" && this.run.fates[order][1] <= tick);
      else ticket.remove();
    }
    for (const [place, [order, patience]] of line.entries()) {
      const ticket = this.#tickets.get(order) ?? this.#hang(order, animated);
      write(ticket.querySelector("b"), this.run.orders[order]);
      ticket.style.setProperty("--place", place);
      ticket.style.setProperty("--patience", percent(patience));
      ticket.classList.toggle("impatient", patience < IMPATIENT);
    }
    write(this.#count, this.run.endless ? "out of the door" : waiting ? `${waiting} waiting` : "nobody waiting");
  }

  #hang(order, animated) {
    const ticket = h("div", { class: "ticket" }, h("small", {}, `No. ${order + 1}`), h("b"), h("small", {}, "tokens"), !this.run.endless && h("i"));
    this.#tickets.set(order, ticket);
    this.#rail.append(ticket);
    if (animated) move(ticket, { opacity: [0, 1], transform: ["translateX(2rem)", "none"] }, 160);
    return ticket;
  }

  #dismiss(ticket, walkedOut) {
    ticket.classList.toggle("gone", walkedOut);
    const away = walkedOut ? "translate(-1.25rem, -1.5rem) rotate(-20deg)" : "translateY(2.5rem) scale(0.7)";
    move(ticket, { opacity: [1, 0], transform: ["none", away] }, walkedOut ? 650 : 300).then(() => ticket.remove());
  }
}
