// The pages, in the order of the top bar. The server lists their names too, in web/app.py.
//
// A page's module exports `mount(root, page)`, which is called once, on the first visit. It fills `root` and returns
// `{ show(state), hide() }`, of which `hide` is optional. `show` is called on each visit and each step through history,
// with the address's parameters. `page.choices` is what menus offer, and `page.remember(state, { replace })` writes
// the address. A page that is left stays in the document, hidden.
export const PAGES = {
  estimate: { title: "Estimate", module: "/static/js/pages/estimate.js" },
  price: { title: "Price", module: "/static/js/pages/price.js" },
  plan: { title: "Plan", module: "/static/js/pages/plan.js" },
  capacity: { title: "Capacity", module: "/static/js/pages/capacity.js" },
  simulate: { title: "Simulate", module: "/static/js/pages/simulate.js" },
  blend: { title: "Blend", module: "/static/js/pages/blend.js" },
  accuracy: { title: "Accuracy", module: "/static/js/pages/accuracy.js" },
  kitchen: { title: "Kitchen", module: "/static/js/pages/kitchen.js" },
};
