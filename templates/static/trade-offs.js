// Applies the reader's figures and limits to the trade-off page, and keeps them in the address after the #.
// The order of the cells and their ties come with the page, from the code of `phonerack pick`.
"use strict";

document.querySelectorAll("[data-trade-offs]").forEach((root) => {
  const page = JSON.parse(root.dataset.tradeOffs);
  const form = root.querySelector("form");
  const axes = new Map(page.axes.map((axis) => [axis.name, axis]));
  const view = { best: page.best, against: page.against, limits: new Map() };

  // A metric may be called "constructor".
  const own = (object, axis) => (Object.hasOwn(object, axis.name) ? object[axis.name] : undefined);
  const sign = (axis) => (axis.better === "higher" ? 1 : -1);
  const operator = (axis) => (sign(axis) > 0 ? ">=" : "<=");
  const shellWord = (text) => (/^[\w@%+=:,./-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`);

  function add(parent, tag, attributes = {}, text = "") {
    const element = parent.appendChild(document.createElementNS(parent.namespaceURI, tag));
    for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
    element.textContent = text;
    return element;
  }

  function objections(dot) {
    const broken = [...view.limits]
      .filter(([axis, limit]) => own(dot.values, axis) && sign(axis) * (own(dot.values, axis).value - limit) < 0)
      .map(([axis, limit]) => `${axis.name} is ${sign(axis) > 0 ? "under" : "over"} ${limit}`);
    const lacking = [...new Set([view.best, ...view.limits.keys()])].filter((axis) => !own(dot.values, axis));
    return [...dot.faults, ...broken, ...(dot.faults.length ? [] : lacking.map((axis) => `no ${axis.name}`))];
  }

  // The dots that no other matches in both figures and betters in one, from the best.
  function frontOf(dots) {
    const score = (dot, axis) => sign(axis) * own(dot.values, axis).value;
    const gap = (one, two, axis) => score(one, axis) - score(two, axis);
    const front = [];
    const plotted = dots.filter((dot) => own(dot.values, view.against));
    for (const dot of plotted.sort((one, two) => gap(two, one, view.best) || gap(two, one, view.against))) {
      const lead = front.length ? gap(dot, front.at(-1), view.against) : 1;
      if (lead > 0 || (lead === 0 && gap(dot, front.at(-1), view.best) === 0)) front.push(dot);
    }
    return front;
  }

  function drawAxes(svg, panel) {
    for (const tick of own(panel.ticks, view.best)) {
      const y = `${100 - tick.at}%`;
      add(svg, "line", { x1: 0, x2: "100%", y1: y, y2: y });
      add(svg, "text", { x: -8, y, dy: 4, "text-anchor": "end" }, tick.text);
    }
    for (const tick of own(panel.ticks, view.against)) {
      add(svg, "text", { x: `${tick.at}%`, y: "100%", dy: 20, "text-anchor": "middle" }, tick.text);
    }
    for (const [axis, isUp] of [[view.best, true], [view.against, false]]) {
      const ticks = own(panel.ticks, axis);
      const at = (100 * (view.limits.get(axis) - ticks[0].value)) / (ticks.at(-1).value - ticks[0].value);
      if (!(at >= 0 && at <= 100)) continue;
      const ends = isUp ? [0, 100, 100 - at, 100 - at] : [at, at, 0, 100];
      const [x1, x2, y1, y2] = ends.map((end) => `${end}%`);
      add(svg, "line", { class: "limit-line", x1, x2, y1, y2 });
    }
  }

  // Draws the chart, and returns each dot's element.
  function drawChart(svg, panel, rows, front) {
    const drawn = new Map();
    svg.replaceChildren();
    if (!own(panel.ticks, view.best) || !own(panel.ticks, view.against)) {
      add(svg, "text", { x: "50%", y: "50%", "text-anchor": "middle" }, "No cell has both figures.");
      return drawn;
    }
    drawAxes(svg, panel);
    const place = (dot) => [own(dot.values, view.against).at, 100 - own(dot.values, view.best).at];
    front.slice(1).forEach((dot, at) => {
      const [x1, y1, x2, y2] = [...place(front[at]), ...place(dot)].map((end) => `${end}%`);
      add(svg, "line", { class: "front-line", x1, y1, x2, y2 });
    });
    const plotted = rows.filter(({ dot }) => own(dot.values, view.best) && own(dot.values, view.against));
    for (const { dot, kind } of [...plotted].reverse()) {
      const [x, y] = place(dot);
      drawn.set(dot, add(svg, "g", { class: `dot ${kind}${front.includes(dot) ? " front" : ""}` }));
      add(add(drawn.get(dot), "circle", { cx: `${x}%`, cy: `${y}%`, r: 5 }), "title", {}, dot.label);
    }
    // The better a dot, the sooner it gets room for its label.
    const boxes = [...drawn.values()].map((one) => one.firstChild.getBBox());
    const overlaps = (a, b) => a.x < b.x + b.width && b.x < a.x + a.width && a.y < b.y + b.height && b.y < a.y + a.height;
    for (const { dot } of plotted.slice(0, 30)) {
      const [x, y] = place(dot);
      for (const dy of [-7, 15]) {
        const side = { dx: x < 50 ? 10 : -10, "text-anchor": x < 50 ? "start" : "end" };
        const text = dot.label.length > 28 ? `${dot.label.slice(0, 27)}…` : dot.label;
        const label = add(drawn.get(dot), "text", { x: `${x}%`, y: `${y}%`, dy, ...side }, text);
        const box = label.getBBox();
        if (!boxes.some((other) => overlaps(box, other))) {
          boxes.push(box);
          break;
        }
        label.remove();
      }
    }
    return drawn;
  }

  function drawTable(section, panel, rows, drawn) {
    const columns = [...new Set([view.best, view.against, ...view.limits.keys(), ...page.axes])].filter((axis) => own(panel.ticks, axis));
    const [head, body] = [section.querySelector("thead tr"), section.querySelector("tbody")];
    head.replaceChildren(...[...head.children].slice(0, 2));
    for (const axis of columns) add(head, "th", { class: "number" }, axis.name);
    body.replaceChildren();
    for (const { dot, kind, standing } of rows) {
      const row = add(body, "tr", { class: kind });
      add(row, "th", { scope: "row" }, dot.label);
      add(row, "td", { class: "standing" }, standing);
      for (const axis of columns) add(row, "td", { class: "number" }, own(dot.values, axis)?.text ?? "");
      const pair = [row, drawn.get(dot)].filter(Boolean);
      for (const one of pair) {
        one.onpointerenter = one.onpointerleave = (event) => pair.forEach((it) => it.classList.toggle("seen", event.type === "pointerenter"));
      }
    }
  }

  function drawPanel(section, panel) {
    section.hidden = panel.lineup !== view.best.lineup;
    if (section.hidden) return;
    const order = [...new Set([...own(panel.orders, view.best), ...panel.dots.keys()])];
    const against = panel.dots.map(objections);
    const allowed = order.filter((at) => !against[at].length);
    const close = own(panel.close, view.best)?.[allowed[0]];
    const front = frontOf(allowed.map((at) => panel.dots[at]));
    const rows = [...new Set([...allowed, ...order])].map((at) => {
      const dot = panel.dots[at];
      if (against[at].length) return { dot, kind: "out", standing: against[at].join("; ") };
      const rank = at === allowed[0] ? "best" : !close ? "allowed" : close.includes(at) ? "too close to call" : "beaten";
      return { dot, kind: at === allowed[0] ? "best" : "", standing: rank + (front.includes(dot) ? ", on the front" : "") };
    });
    const title = section.querySelector("h3");
    const verdict = allowed.length ? `Best on ${panel.title}: ${rows[0].dot.label}` : `Nothing qualifies on ${panel.title}`;
    if (title.textContent !== verdict) title.textContent = verdict; // or a screen reader would repeat it
    section.querySelector(".up").textContent = `${view.best.name} (${sign(view.best) > 0 ? "↑" : "↓"} is better)`;
    section.querySelector(".across").textContent = `${view.against.name} (${sign(view.against) > 0 ? "→" : "←"} is better)`;
    section.querySelector(".key-limit").hidden = !view.limits.has(view.best) && !view.limits.has(view.against);
    drawTable(section, panel, rows, drawChart(section.querySelector("svg"), panel, rows, front));
  }

  const controls = [...form.querySelectorAll(".limit")].map((box, at) => {
    const [slider, field] = box.querySelectorAll("input");
    const axis = page.axes[at];
    const marks = page.panels.flatMap((panel) => own(panel.ticks, axis) ?? []).map((tick) => tick.value);
    const [low, high] = [Math.min(...marks), Math.max(...marks)];
    const step = Number(`1e${Math.floor(Math.log10((high - low) / 20))}`);
    const round = (value) => Number(value.toPrecision(12));
    Object.assign(slider, { min: round(Math.floor(low / step) * step), max: round(Math.ceil(high / step) * step), step });
    return { axis, box, slider, field, loosest: sign(axis) > 0 ? slider.min : slider.max };
  });

  // `typing` is the field that must keep what is in it.
  function draw(typing) {
    form.elements.best.value = view.best.name;
    form.elements.against.value = view.against.name;
    for (const { axis, box, slider, field, loosest } of controls) {
      // The other figures' limits stay out of the way, so that a small screen has the chart beside the sliders.
      if (axis === view.best || axis === view.against || view.limits.has(axis)) box.hidden = false;
      box.classList.toggle("set", view.limits.has(axis));
      slider.value = view.limits.get(axis) ?? loosest;
      slider.setAttribute("aria-valuetext", view.limits.get(axis) ?? "no limit");
      if (field !== typing) field.value = view.limits.get(axis) ?? "";
    }
    form.elements.more.hidden = controls.every(({ box }) => !box.hidden);
    root.querySelectorAll("section").forEach((section, at) => drawPanel(section, page.panels[at]));
    const limits = [...view.limits].map(([axis, limit]) => `${axis.name} ${operator(axis)} ${limit}`);
    const words = ["phonerack", "pick", `${page.run}`, "--best", view.best.name, ...limits.flatMap((one) => ["--where", one])];
    root.querySelector("pre").textContent = words.map(shellWord).join(" ");
    const pairs = [["best", view.best.name], ["against", view.against.name], ...limits.map((one) => ["where", one])];
    return (root.querySelector(".share a").hash = `#${new URLSearchParams(pairs)}`);
  }

  function changed(typing) {
    form.querySelector(".unread").hidden = true;
    history.replaceState(null, "", draw(typing));
  }

  function readAddress() {
    const given = new URLSearchParams(location.hash.slice(1));
    const unread = [];
    for (const key of ["best", "against"]) {
      view[key] = axes.get(given.get(key) ?? page[key].name) ?? (unread.push(given.get(key)), axes.get(page[key].name));
    }
    view.limits.clear();
    for (const text of given.getAll("where")) {
      const [, name, way, limit] = /^(.*\S)\s*([<>]=)\s*(\S+)$/.exec(text.slice(0, 500)) ?? [];
      if (axes.has(name) && way === operator(axes.get(name)) && Number.isFinite(+limit)) view.limits.set(axes.get(name), +limit);
      else unread.push(text);
    }
    Object.assign(form.querySelector(".unread"), { hidden: !unread.length, textContent: `This run cannot show, from the link: ${unread.join(", ")}` });
    draw();
  }

  for (const { axis, slider, field, loosest } of controls) {
    const set = (limit) => (Number.isFinite(limit) ? view.limits.set(axis, limit) : view.limits.delete(axis));
    slider.oninput = () => (set(slider.value === loosest ? NaN : slider.valueAsNumber), changed());
    field.oninput = () => (set(field.valueAsNumber), changed(field));
  }
  for (const [key, other] of [["best", "against"], ["against", "best"]]) {
    form.elements[key].onchange = () => {
      const chosen = axes.get(form.elements[key].value);
      if (chosen === view[other]) view[other] = view[key];
      view[key] = chosen;
      changed();
    };
  }
  form.elements.more.onclick = () => {
    const added = controls.filter(({ box }) => box.hidden);
    for (const { box } of added) box.hidden = false;
    added[0].slider.focus();
    draw();
  };
  form.elements.clear.onclick = () => (view.limits.clear(), changed());
  form.onsubmit = (event) => event.preventDefault();
  form.hidden = root.querySelector(".share").hidden = false;
  // Other anchors of the page leave the view as it is.
  const hasView = () => /^#(best|against|where)=/.test(location.hash);
  addEventListener("hashchange", () => hasView() && readAddress());
  addEventListener("resize", () => draw(document.activeElement)); // the labels find new places
  readAddress();
  if (hasView()) root.scrollIntoView();
});
