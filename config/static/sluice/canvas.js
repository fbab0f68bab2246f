// The funnel's canvas: lays out the nodes, draws the links, and keeps the counts fresh.
"use strict";

(() => {
  const READABLE = 0.7, PLUS = 24;
  const DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
  let canvas, view, size, sheet, svg, links, nodes, width, height, heights, timer;
  let scale = 1, drag = null, isZoomed = false;

  function draw(tag, attributes) {
    const shape = document.createElementNS(svg.namespaceURI, tag);
    for (const [name, value] of Object.entries(attributes)) shape.setAttribute(name, value);
    return svg.appendChild(shape);
  }

  // A link leaves a box in the middle of its far side (1), and enters in the middle of its near side (-1).
  const side = ({ x, y, width, height }, sign, across) => (across ? { x: x + (sign * width) / 2, y } : { x, y: y + (sign * height) / 2 });

  function curve(points, across) {
    const pieces = points.slice(1).map((to, index) => {
      const from = points[index], x = (from.x + to.x) / 2, y = (from.y + to.y) / 2;
      return across ? `C${x} ${from.y} ${x} ${to.y} ${to.x} ${to.y}` : `C${from.x} ${y} ${to.x} ${y} ${to.x} ${to.y}`;
    });
    return `M${points[0].x} ${points[0].y}${pieces.join("")}`;
  }

  const centre = (element, x, y) => Object.assign(element.style, { left: `${x - element.offsetWidth / 2}px`, top: `${y - element.offsetHeight / 2}px` });

  function layOut() {
    const across = innerWidth > 767;
    const graph = new dagre.graphlib.Graph({ multigraph: true });
    graph.setGraph({ rankdir: across ? "LR" : "TB", nodesep: 22, ranksep: 26, marginx: 20, marginy: 64 });
    for (const [id, element] of nodes) graph.setNode(id, { element, width: element.offsetWidth, height: element.offsetHeight });
    const edges = links.map(([parent, child, branch, text]) => {
      const plus = sheet.querySelector(`.plus[data-parent="${parent}"][data-child="${child}"][data-branch="${branch}"]`);
      return { parent, child, branch, text, plus };
    });
    // A branch with no step ends in its "+".
    for (const element of sheet.querySelectorAll(".plus[data-child='']")) {
      const { parent, branch, text } = element.dataset, child = `${parent}.${branch}`;
      graph.setNode(child, { element, width: PLUS, height: PLUS });
      edges.push({ parent, child, branch, text, isOpen: true });
    }
    // dagre puts the link that it was given last on top.
    for (const edge of edges.reverse()) {
      const label = edge.branch === "next" ? 0 : edge.text.length * 7, plus = edge.plus ? PLUS : 0;
      const room = label || plus ? { width: Math.max(label, plus) + (label && 44), height: plus + (label && 32), labelpos: "c" } : {};
      graph.setEdge(String(edge.parent), String(edge.child), { ...edge, ...room }, edge.branch);
    }
    dagre.layout(graph);
    ({ width, height } = graph.graph());
    for (const old of svg.querySelectorAll(".link")) old.remove();
    for (const edge of graph.edges()) {
      const { branch, text, points, plus, isOpen, x, y } = graph.edge(edge);
      const [from, to] = [graph.node(edge.v), graph.node(edge.w)];
      // An open end stays near its step, and not in the middle of the next rank.
      const bend = points.at(-2);
      if (isOpen) Object.assign(to, across ? { x: bend.x + 32, y: bend.y } : { x: bend.x, y: bend.y + 30 });
      const path = curve([side(from, 1, across), ...points.slice(1, -1), side(to, -1, across)], across);
      draw("path", { class: `link link-${branch}${isOpen ? " link-open" : ""}`, d: path, "marker-end": isOpen ? "" : "url(#arrow)" });
      if (plus) centre(plus, x, y);
      if (branch !== "next") draw("text", { class: `link link-${branch}`, x, y: y - (plus ? 22 : 0) }).textContent = text;
    }
    for (const id of graph.nodes()) centre(graph.node(id).element, graph.node(id).x, graph.node(id).y);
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

  function badge(element, text, tone) {
    Object.assign(element, { textContent: text, className: `badge badge-${tone}` });
  }

  function showCounts(list, counts) {
    if (list.contains(document.activeElement)) return;
    const packets = list.dataset.packets;
    list.replaceChildren(...counts.map(([name, textContent]) => {
      const count = Object.assign(document.createElement(packets ? "a" : "span"), { textContent, className: `count-${name}` });
      if (packets) count.href = packets + (name === "held" ? "waiting" : name);
      return count;
    }));
  }

  function show(now) {
    badge(document.querySelector("#funnel-state .badge"), now.state, now.tone);
    const queued = document.getElementById("queued");
    if (queued && "queued" in now) queued.textContent = now.queued || "";
    for (const [id, node] of nodes) {
      const facts = now.nodes[id], head = document.getElementById(`head-${id}`), bar = node.querySelector("progress");
      if (!facts) continue;
      node.dataset.tone = facts.tone;
      for (const place of [node, head]) {
        badge(place.querySelector("[data-result]"), facts.result, facts.tone);
        showCounts(place.querySelector("[data-counts]"), facts.counts);
      }
      head.querySelector("[data-details]").textContent = facts.details.replaceAll("\n", " · ");
      head.querySelector("[data-held]")?.toggleAttribute("hidden", !facts.counts.some(([name]) => name === "held"));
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
      if (!canvas) return;
      canvas.querySelector("[data-stale]").hidden = Boolean(now);
      if (now) show(now);
      else pollIn(15000);
    }, document.hidden ? 60000 : delay);
  }

  // An arrow leads to the nearest step in its direction, and prefers one that is straight ahead.
  function moveFocus(event) {
    const from = event.target.closest(".node, .plus"), direction = DIRECTIONS[event.key];
    if (!from || !direction || event.altKey) return;
    event.preventDefault();
    const middle = (each) => [each.offsetLeft + each.offsetWidth / 2, each.offsetTop + each.offsetHeight / 2];
    const distance = (node) => {
      const [x, y] = middle(node).map((value, axis) => value - middle(from)[axis]);
      const ahead = x * direction[0] + y * direction[1], aside = Math.abs(x * direction[1] + y * direction[0]);
      return ahead > 2 ? ahead + 3 * aside : Infinity;
    };
    const [nearest] = [...nodes.values()].filter((node) => distance(node) < Infinity).sort((a, b) => distance(a) - distance(b));
    nearest?.querySelector("a").focus();
  }

  function listen() {
    canvas.addEventListener("click", ({ target }) => {
      const factor = target.dataset.zoom;
      if (!factor) return;
      isZoomed = factor !== "fit";
      zoom(isZoomed ? scale * factor : fitting());
    });
    view.addEventListener("keydown", moveFocus);
    view.addEventListener("wheel", (event) => {
      if (!event.ctrlKey) return;
      event.preventDefault();
      isZoomed = true;
      zoom(scale * (event.deltaY < 0 ? 1.1 : 0.9));
    }, { passive: false });
    // Fingers and arrow keys scroll the view by themselves.
    view.addEventListener("mousedown", (event) => {
      if (!event.button && !event.target.closest("a")) drag = [event.clientX + view.scrollLeft, event.clientY + view.scrollTop];
    });
  }

  function start() {
    canvas = document.querySelector("[data-activity]");
    if (!canvas) return clearTimeout(timer);
    [view, size, sheet, svg] = ["view", "size", "sheet", "links"].map((part) => canvas.querySelector(`.canvas-${part}`));
    const drawing = JSON.parse(document.getElementById("drawing").textContent);
    [links, heights] = [drawing.links, null];
    nodes = new Map([...canvas.querySelectorAll(".node")].map((node) => [node.dataset.id, node]));
    canvas.classList.add("canvas-drawn");
    listen();
    show(drawing.activity);
    if (!isZoomed) zoom(Math.max(READABLE, fitting()));
    const [first] = nodes.values();
    const middle = (start, length, room) => (start + length / 2) * scale - room / 2;
    view.scrollTo(middle(first.offsetLeft, first.offsetWidth, view.clientWidth), middle(first.offsetTop, first.offsetHeight, view.clientHeight));
  }

  addEventListener("mousemove", (event) => drag && view.scrollTo(drag[0] - event.clientX, drag[1] - event.clientY));
  addEventListener("mouseup", () => (drag = null));
  document.addEventListener("visibilitychange", () => canvas && pollIn(0));
  document.addEventListener("funnel:renewed", start);
  start();
})();
