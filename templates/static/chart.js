// A trend chart's behaviour: phones, zoom and scale, all kept in the URL; and reading points by mouse, touch or keys.
"use strict";

function startChart(box) {
  const view = JSON.parse(box.dataset.chart);
  const [host, readout, relative] = [".canvas", ".readout", "[name=relative]"].map((one) => box.querySelector(one));
  const boxes = [...box.querySelectorAll("[name=phone]")];
  const last = view.keys.length - 1;
  let plots = [];
  let rings = [];
  let chosen = null; // {line, index}
  let pending, opening;
  const hint = readout.firstChild;

  view.lines.forEach((line, order) => {
    const first = line.values.slice(0, 15).sort((a, b) => a - b);
    Object.assign(line, { order, start: first[first.length >> 1] });
  });
  view.level = (line, value) => (view.relative ? (100 * (value - line.start)) / (Math.abs(line.start) || 1) : value);
  const shown = () => view.lines.filter((line) => line.shown);

  function readAddress() {
    const query = new URLSearchParams(location.search);
    const [from, to] = ["from", "to"].map((name) => view.keys.indexOf(query.get(name)));
    [view.from, view.to] = [Math.max(from, 0), to < 0 ? last : to].sort((a, b) => a - b);
    relative.checked = query.has("relative");
    const named = boxes.filter((one) => query.getAll("phone").includes(one.value));
    boxes.forEach((one) => (one.checked = !query.has("none") && (!named.length || named.includes(one))));
  }

  function addressWith(query) {
    const phones = boxes.every((one) => one.checked) ? [] : shown().map((line) => line.phone);
    ["phone", "none", "relative", "page"].forEach((name) => query.delete(name));
    if (!shown().length) query.set("none", "1");
    phones.forEach((phone) => query.append("phone", phone));
    if (view.relative) query.set("relative", "1");
    return location.pathname + (query.size ? `?${query}` : "");
  }

  function writeAddress() {
    const query = new URLSearchParams(location.search);
    // Both ends, or the link would show more as history grows.
    const isZoomed = view.from > 0 || view.to < last;
    for (const end of ["from", "to"]) isZoomed ? query.set(end, view.keys[view[end]]) : query.delete(end);
    history.replaceState(null, "", addressWith(query));
    document.querySelectorAll("[data-period]").forEach((link) => (link.href = addressWith(new URL(link.href).searchParams)));
    document.querySelectorAll("[data-follows-chart]").forEach((part) => tryToRefresh(part).then(siftRows));
  }

  // A static site has no server to filter its tables.
  function siftRows() {
    const phones = new Set(shown().map((line) => line.phone));
    document.querySelectorAll("tr[data-phone]").forEach((row) => (row.hidden = !phones.has(row.dataset.phone)));
  }

  // Browsers limit how often a page may change its address.
  function remember() {
    clearTimeout(pending);
    pending = setTimeout(writeAddress, 150);
  }

  function draw() {
    view.relative = relative.checked;
    view.lines.forEach((line, order) => (line.shown = boxes[order].checked));
    plots.forEach((plot) => plot.destroy());
    plots = drawTrend(host, view, zoom);
    rings = plots.map((plot) => plot.over.appendChild(Object.assign(document.createElement("div"), { className: "ring", hidden: true })));
    plots.forEach(listen);
    if (chosen && !chosen.line.shown) {
      chosen = null;
      readout.replaceChildren(hint);
    }
    siftRows();
    queueMicrotask(placeRings); // uPlot sets its scales in a microtask too
  }

  function zoom(from, to) {
    const span = Math.min(last, Math.max(2, to - from));
    view.from = Math.max(0, Math.min(from, last - span));
    view.to = view.from + span;
    plots.forEach((plot) => plot.setData(plot.data)); // which asks for the ranges again
    queueMicrotask(placeRings);
    remember();
  }

  // The position of a point in the chart of values, or in that of temperatures.
  function position(which, line, index) {
    const value = which ? line.temperatures[index] : view.level(line, line.values[index]);
    const x = line.xs[index];
    if (value === null || x < view.from || x > view.to) return null;
    return [plots[which].valToPos(x, "x"), plots[which].valToPos(value, "y")];
  }

  function placeRings() {
    rings.forEach((ring, which) => {
      const at = chosen && position(which, chosen.line, chosen.index);
      ring.hidden = !at;
      if (at) Object.assign(ring.style, { left: `${at[0]}px`, top: `${at[1]}px`, color: tint(chosen.line) });
    });
  }

  function runAddress() {
    const run = chosen?.line.runs[chosen.index];
    return run && box.dataset.runs ? box.dataset.runs + run : null;
  }

  function choose(line, index) {
    if (chosen?.line === line && chosen.index === index) return;
    chosen = { line, index };
    const element = (name, textContent, more) => Object.assign(document.createElement(name), { textContent }, more);
    const [heat, run] = [line.temperatures[index], line.runs[index]];
    const change = line.changes.find((one) => one.index === index);
    const parts = [
      element("b", `${line.label}: ${spellNumber(line.values[index])} ${box.dataset.metric}`),
      change && element("span", `${change.size} ${change.verdict}`, { className: `status ${change.verdict}` }),
      change?.cause,
      line.throttled.includes(index) && "throttled",
      line.baseline !== null && `baseline ${spellNumber(line.baseline)}`,
      view.commits[line.xs[index]] && element("code", view.commits[line.xs[index]]),
      `${new Date(1000 * line.times[index]).toISOString().slice(0, 16).replace("T", " ")} UTC`,
      heat !== null && `${heat.toFixed(1)}\u00a0°C`,
      runAddress() ? element("a", `Run ${run}`, { href: runAddress() }) : run ? `Run ${run}` : "imported",
    ];
    readout.replaceChildren(...parts.filter(Boolean).flatMap((part) => [" · ", part]).slice(1));
    placeRings();
  }

  function nearestIndex(line, x) {
    return line.xs.reduce((best, own, index) => (Math.abs(own - x) < Math.abs(line.xs[best] - x) ? index : best), 0);
  }

  function listen(plot, which) {
    // Chooses the nearest point, and tells whether the pointer is on it.
    function point(event) {
      const frame = plot.over.getBoundingClientRect();
      const [left, top] = [event.clientX - frame.left, event.clientY - frame.top];
      const [first, end] = [left - 12, left + 12].map((edge) => plot.posToVal(edge, "x"));
      let best = { distance: Infinity };
      for (const line of shown()) {
        const nearest = nearestIndex(line, plot.posToVal(left, "x"));
        line.xs.forEach((x, index) => {
          const at = (index === nearest || (x >= first && x <= end)) && position(which, line, index);
          const distance = at ? Math.hypot(at[0] - left, at[1] - top) : Infinity;
          if (distance < best.distance) best = { distance, line, index };
        });
      }
      if (best.line) choose(best.line, best.index);
      return best.distance < 16;
    }
    let pressed = {};
    plot.over.addEventListener("mousemove", (event) => (plot.over.style.cursor = point(event) && runAddress() ? "pointer" : ""));
    plot.over.addEventListener("pointerdown", (event) => (pressed = event));
    plot.over.addEventListener("dblclick", () => (clearTimeout(opening), press("0")));
    listenForPinches(plot);
    // A finger only chooses: it could not read a point otherwise.
    plot.over.addEventListener("click", (event) => {
      const isClick = pressed.pointerType === "mouse" && Math.abs(event.clientX - pressed.clientX) < 6;
      if (!(point(event) && isClick && runAddress())) return;
      const address = runAddress();
      clearTimeout(opening);
      if (event.ctrlKey || event.metaKey) open(address);
      else opening = setTimeout(() => location.assign(address), 400); // unless it becomes a double click
    });
  }

  // Two fingers zoom and move the chart: the columns that they first touched stay under them.
  function listenForPinches(plot) {
    let held;
    const fingers = (event) => {
      const { left, width } = plot.over.getBoundingClientRect();
      return [...event.touches].map((one) => (one.clientX - left) / width).sort((a, b) => a - b);
    };
    const hold = (event) => (held = fingers(event).map((at) => view.from + at * (view.to - view.from)));
    const pinch = (event) => {
      const [left, right] = fingers(event);
      if (held?.length !== 2 || !(right - left > 0.02)) return;
      const span = (held[1] - held[0]) / (right - left);
      zoom(Math.round(held[0] - left * span), Math.round(held[0] + (1 - left) * span));
    };
    plot.over.addEventListener("touchstart", hold, { passive: true });
    plot.over.addEventListener("touchmove", pinch, { passive: true });
  }

  function move(steps, phones = 0) {
    const lines = shown();
    if (!lines.length) return;
    const line = chosen ? lines.at((lines.indexOf(chosen.line) + phones) % lines.length) : lines[0];
    const here = line === chosen?.line ? chosen.index : nearestIndex(line, chosen ? chosen.line.xs[chosen.index] : view.to);
    const index = Math.max(0, Math.min(line.xs.length - 1, here + (chosen || Math.abs(steps) > 1 ? steps : 0)));
    const outside = Math.min(0, line.xs[index] - view.from) + Math.max(0, line.xs[index] - view.to);
    if (outside) zoom(view.from + outside, view.to + outside);
    choose(line, index);
  }

  function scale(factor) {
    const x = chosen?.line.xs[chosen.index];
    const [middle, span] = [x >= view.from && x <= view.to ? x : view.to, Math.round((view.to - view.from) * factor)];
    zoom(middle - (span >> 1), middle - (span >> 1) + span);
  }

  const keys = {
    ArrowLeft: () => move(-1),
    ArrowRight: () => move(1),
    ArrowUp: () => move(0, -1),
    ArrowDown: () => move(0, 1),
    PageUp: () => move(-10),
    PageDown: () => move(10),
    Home: () => move(-Infinity),
    End: () => move(Infinity),
    "+": () => scale(0.5),
    "=": () => scale(0.5),
    "-": () => scale(2),
    0: () => zoom(0, last),
    Enter: () => runAddress() && location.assign(runAddress()),
  };
  const press = (key) => keys[key]();

  host.addEventListener("keydown", (event) => {
    if (!Object.hasOwn(keys, event.key) || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    press(event.key);
  });
  box.querySelectorAll("[data-key]").forEach((button) => button.addEventListener("click", () => press(button.dataset.key)));
  const update = () => (draw(), remember());
  box.addEventListener("change", update);
  box.querySelector("[name=every]")?.addEventListener("click", () => {
    const all = boxes.every((one) => one.checked);
    boxes.forEach((one) => (one.checked = !all));
    update();
  });
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
  addEventListener("resize", () => plots[0].width === host.clientWidth || draw());
  readAddress();
  draw();
}

document.querySelectorAll("[data-chart]").forEach(startChart);
