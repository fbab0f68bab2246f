// The funnel's canvas: lays out the nodes, draws the links, and keeps the counts fresh.
"use strict";

for (const button of document.querySelectorAll("[data-copy]")) {
  const label = button.textContent;
  button.addEventListener("click", async () => {
    const code = button.previousElementSibling;
    getSelection().selectAllChildren(code);
    // The clipboard API is missing on plain HTTP.
    const copied = await navigator.clipboard?.writeText(code.textContent).then(() => true, () => false);
    if (copied || document.execCommand("copy")) button.textContent = button.dataset.copy;
    setTimeout(() => (button.textContent = label), 2000);
  });
}

(() => {
  const canvas = document.querySelector("[data-activity]");
  if (!canvas) return;
  const [view, size, sheet, svg] = ["view", "size", "sheet", "links"].map((part) => canvas.querySelector(`.canvas-${part}`));
  const { links, activity } = JSON.parse(document.getElementById("drawing").textContent);
  const nodes = new Map([...canvas.querySelectorAll(".node")].map((node) => [node.dataset.id, node]));
  const panelOf = (node) => document.getElementById(node.getAttribute("aria-controls"));
  const READABLE = 0.7;
  let width, height, scale = 1, chosen = null, drag = null, timer, heights;

  function draw(tag, attributes) {
    const shape = document.createElementNS(svg.namespaceURI, tag);
    for (const [name, value] of Object.entries(attributes)) shape.setAttribute(name, value);
    return svg.appendChild(shape);
  }

  function curve([first, ...rest]) {
    let path = `M${first.x} ${first.y}`;
    for (const [index, point] of rest.entries()) {
      const next = rest[index + 1];
      path += next ? `Q${point.x} ${point.y} ${(point.x + next.x) / 2} ${(point.y + next.y) / 2}` : `L${point.x} ${point.y}`;
    }
    return path;
  }

  function layOut() {
    const across = view.clientWidth > 600;
    const graph = new dagre.graphlib.Graph({ multigraph: true });
    graph.setGraph({ rankdir: across ? "LR" : "TB", nodesep: 20, ranksep: 44, marginx: 20, marginy: 20 });
    for (const [id, node] of nodes) graph.setNode(id, { width: node.offsetWidth, height: node.offsetHeight });
    // dagre puts the link that it was given last on top.
    for (const [parent, child, branch, text] of [...links].reverse()) {
      const room = branch === "next" ? {} : { width: text.length * 7, height: 16, labelpos: "c" };
      graph.setEdge(String(parent), String(child), { branch, text, ...room }, branch);
    }
    dagre.layout(graph);
    ({ width, height } = graph.graph());
    for (const [id, node] of nodes) {
      const box = graph.node(id);
      Object.assign(node.style, { left: `${box.x - box.width / 2}px`, top: `${box.y - box.height / 2}px` });
    }
    for (const old of svg.querySelectorAll(".link")) old.remove();
    for (const edge of graph.edges()) {
      const { branch, text, points, x, y } = graph.edge(edge);
      draw("path", { class: `link link-${branch}`, d: curve(points), "marker-end": "url(#arrow)" });
      if (branch !== "next") draw("text", { class: `link link-${branch}`, x, y }).textContent = text;
    }
    Object.assign(sheet.style, { width: `${width}px`, height: `${height}px` });
    zoom(scale);
  }

  function zoom(wanted) {
    const before = scale, x = view.clientWidth / 2, y = view.clientHeight / 2;
    const [left, top] = [view.scrollLeft + x, view.scrollTop + y];
    scale = Math.min(2, Math.max(0.05, wanted));
    sheet.style.transform = `scale(${scale})`;
    Object.assign(size.style, { width: `${Math.floor(width * scale)}px`, height: `${Math.floor(height * scale)}px` });
    view.scrollTo((left * scale) / before - x, (top * scale) / before - y);
  }

  const fitting = () => Math.min(1, view.clientWidth / width, (parseFloat(getComputedStyle(view).maxHeight) - 2) / height);

  function choose(node) {
    for (const each of [chosen, node].filter(Boolean)) {
      each.setAttribute("aria-expanded", each === node);
      panelOf(each).hidden = each !== node;
    }
    (node ? panelOf(node) : chosen)?.focus();
    node?.scrollIntoView({ block: "nearest", inline: "nearest" });
    chosen = node;
  }

  function badge(element, text, tone) {
    Object.assign(element, { textContent: text, className: `badge badge-${tone}` });
  }

  function show(now) {
    badge(document.querySelector("#funnel-state .badge"), now.state, now.tone);
    if ("queued" in now) document.getElementById("queued").textContent = now.queued;
    for (const [id, node] of nodes) {
      const facts = now.nodes[id], panel = panelOf(node), bar = node.querySelector("progress");
      if (!facts) continue;
      node.dataset.tone = facts.tone;
      for (const place of [node, panel]) badge(place.querySelector("[data-result]"), facts.result, facts.tone);
      node.querySelector(".node-counts").replaceChildren(
        ...facts.counts.map(([name, textContent]) => Object.assign(document.createElement("span"), { textContent, className: `count-${name}` })),
      );
      const list = panel.querySelector("[data-packets]");
      const address = (name) => list.dataset.packets + (name === "held" ? "waiting" : name);
      if (!list.contains(document.activeElement)) {
        list.replaceChildren(...facts.counts.map(([name, textContent]) => Object.assign(document.createElement("a"), { textContent, href: address(name) })));
      }
      panel.querySelector("[data-details]").textContent = facts.details;
      panel.querySelector("[data-held]").hidden = !facts.counts.some(([name]) => name === "held");
      bar.hidden = !facts.running;
      if (facts.share) bar.value = facts.share;
      else bar.removeAttribute("value");
    }
    const measured = [...nodes.values()].map((node) => node.offsetHeight).join();
    if (measured !== heights) layOut();
    heights = measured;
    pollIn(now.busy ? 1500 : 6000);
  }

  function pollIn(delay) {
    clearTimeout(timer);
    timer = setTimeout(async () => {
      const now = await fetch(canvas.dataset.activity).then((reply) => reply.json()).catch(() => null);
      canvas.querySelector("[data-stale]").hidden = Boolean(now);
      if (now) show(now);
      else pollIn(15000);
    }, document.hidden ? 60000 : delay);
  }

  canvas.addEventListener("click", ({ target }) => {
    const node = target.closest(".node"), factor = target.dataset.zoom;
    if (node) choose(node === chosen ? null : node);
    else if (target.matches(".canvas-close")) choose(null);
    else if (factor) zoom(factor === "fit" ? fitting() : scale * factor);
  });
  canvas.addEventListener("keydown", ({ key }) => key === "Escape" && choose(null));
  view.addEventListener("wheel", (event) => {
    if (!event.ctrlKey) return;
    event.preventDefault();
    zoom(scale * (event.deltaY < 0 ? 1.1 : 0.9));
  }, { passive: false });
  // Fingers and arrow keys scroll the view by themselves.
  view.addEventListener("mousedown", (event) => {
    if (!event.button && !event.target.closest(".node")) drag = [event.clientX + view.scrollLeft, event.clientY + view.scrollTop];
  });
  addEventListener("mousemove", (event) => drag && view.scrollTo(drag[0] - event.clientX, drag[1] - event.clientY));
  addEventListener("mouseup", () => (drag = null));
  document.addEventListener("visibilitychange", () => pollIn(0));

  canvas.classList.add("canvas-drawn");
  show(activity);
  zoom(Math.max(READABLE, fitting()));
  const [first] = nodes.values();
  const middle = (start, length, room) => (start + length / 2) * scale - room / 2;
  view.scrollTo(middle(first.offsetLeft, first.offsetWidth, view.clientWidth), middle(first.offsetTop, first.offsetHeight, view.clientHeight));
})();
