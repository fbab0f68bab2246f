"use strict";

// The server acts on a form once. This keeps the second click of two from replacing the first one's answer.
(() => {
  const DOUBLE_CLICK_MS = 2000;
  const sentAt = new WeakMap();

  window.addEventListener("submit", (event) => {
    if (event.defaultPrevented || event.target.getAttribute("method") !== "post") return;
    if (event.timeStamp - sentAt.get(event.target) < DOUBLE_CLICK_MS) event.preventDefault();
    else sentAt.set(event.target, event.timeStamp);
  });
})();
