// Draws each figure that has `data-flame` as a differential flame graph, with d3-flame-graph.
"use strict";

// Frames come in order, each as its name, its depth, and its milliseconds in the base and the head.
function flameTree(frames, side) {
  const path = [];
  for (const [name, depth, base, head] of frames) {
    const node = { name, base, head, value: side === "base" ? base : head, children: [] };
    path[depth - 1]?.children.push(node);
    path.splice(depth, Infinity, node);
  }
  return path[0];
}

function timeText(ms) {
  const size = Math.abs(ms);
  const [unit, scale] = size >= 1e4 ? ["s", 1e3] : size >= 0.1 || !size ? ["ms", 1] : size >= 1e-4 ? ["µs", 1e-3] : ["ns", 1e-6];
  return `${(ms / scale).toLocaleString("en", { maximumSignificantDigits: 3 })} ${unit}`;
}

function speedscopeFile(frames, sides) {
  const names = [...new Set(frames.map(([name]) => name))];
  const profiles = sides.map(([side, name]) => {
    const [samples, weights] = [[], []];
    const visit = (node, stack) => {
      const own = node.children.reduce((left, child) => left - child.value, node.value);
      if (own > node.value / 1e3) samples.push(stack), weights.push(own);
      node.children.forEach((child) => visit(child, [...stack, names.indexOf(child.name)]));
    };
    const root = flameTree(frames, side);
    visit(root, [0]);
    return { type: "sampled", name, unit: "milliseconds", startValue: 0, endValue: root.value, samples, weights };
  });
  const shared = { frames: names.map((name) => ({ name })) };
  return JSON.stringify({ $schema: "https://www.speedscope.app/file-format-schema.json", shared, profiles });
}

function drawFlame(figure) {
  const { against, frames } = JSON.parse(figure.dataset.flame);
  const [graph, details, search, widths] = [".graph", ".details", "input", "select"].map((one) => figure.querySelector(one));
  // A change of a tenth of all the time, or the largest if that is more, gets the full colour.
  const largest = Math.max(frames[0][3] / 10, ...frames.map(([, , base, head]) => Math.abs(head - base)));
  const colour = ({ data, highlight }) => {
    const change = against ? data.head - data.base : 0;
    const share = Math.round(100 * Math.abs(change / largest));
    return highlight ? "var(--found)" : `color-mix(in srgb, var(${change > 0 ? "--more" : "--less"}) ${share}%, var(--still))`;
  };
  const label = ({ data: { name, base, head } }) =>
    `${name}: ${timeText(head)}` + (against ? `, and ${timeText(base)} in ${against} (${head > base ? "+" : ""}${timeText(head - base)})` : "");
  let chart, width, found = "";
  const find = () => chart?.search(search.value.trim().toLowerCase());
  const draw = () => {
    if (!(width = graph.clientWidth)) return; // it is folded away
    graph.replaceChildren();
    chart = flamegraph.default()
      .width(width).cellHeight(22).inverted(true).transitionDuration(0).minFrameSize(1).resetHeightOnZoom(true)
      .setColorMapper(colour).setLabelHandler(label)
      .setDetailsHandler((text) => (details.textContent = text ?? found))
      .setSearchMatch(({ data, depth }, term) => Boolean(term && depth && data.name.toLowerCase().includes(term)))
      .setSearchHandler((matches, sum) => {
        found = !search.value.trim() ? "" : matches.length ? `Found: ${timeText(sum)}` : "No box has that name.";
        details.textContent = found;
      })
      .onClick((node) => (details.textContent = label(node)));
    d3.select(graph).datum(flameTree(frames, widths?.value)).call(chart);
    find();
  };
  new ResizeObserver(() => graph.clientWidth !== width && requestAnimationFrame(draw)).observe(graph);
  search.addEventListener("input", find);
  widths?.addEventListener("change", draw);
  figure.querySelector("[name=reset]").addEventListener("click", draw);
  figure.querySelector("[name=download]").addEventListener("click", () => {
    const file = new Blob([speedscopeFile(frames, [["head", "head"], ...(against ? [["base", against]] : [])])]);
    Object.assign(document.createElement("a"), { href: URL.createObjectURL(file), download: "profile.speedscope.json" }).click();
  });
  figure.querySelector(".controls").hidden = false;
}

document.querySelectorAll("[data-flame]").forEach(drawFlame);
