// This keeps the page current, and adds the keyboard's and the clipboard's part.
// All that is shown was drawn by the server, and all data in it is text.

import { drawCharts, keepChart } from "./charts.js";

const visiblePace = 200, hiddenPace = 5000, patience = 5000;
const page = document.getElementById("page");

let tag = "", timer, request;

// refresh merges the server's current document into the one that is shown, which keeps
// the focus, the selection and the scroll position. It drops a request that is on its way,
// since that may be for filters which have changed.
async function refresh() {
  clearTimeout(timer);
  request?.abort();
  const mine = (request = new AbortController());
  try {
    const response = await fetch(location.href, {
      headers: { "If-None-Match": tag },
      signal: AbortSignal.any([mine.signal, AbortSignal.timeout(patience)]),
    });
    if (response.status !== 304) {
      const next = new DOMParser().parseFromString(await response.text(), "text/html");
      mine.signal.throwIfAborted();
      merge(next);
      tag = response.headers.get("ETag");
    }
    document.body.classList.remove("offline");
  } catch {
    if (mine.signal.aborted) return;
    document.body.classList.add("offline");
  }
  timer = setTimeout(refresh, document.hidden ? hiddenPace : visiblePace);
}

function merge(next) {
  const content = next.getElementById("page");
  if (!content) throw new Error("the answer is no screen");
  document.title = next.title;
  Idiomorph.morph(page, content, {
    ignoreActiveValue: true,
    callbacks: {
      beforeNodeMorphed: (shown, wanted) => !keepChart(shown, wanted),
      beforeAttributeUpdated: (name) => name !== "open",
    },
  });
  drawCharts();
}

// The filters go into the address, so that a filtered list can be linked to.
function filter(form) {
  const query = new URLSearchParams([...new FormData(form)].filter(([, value]) => value));
  history.replaceState(null, "", query.size ? "?" + query : location.pathname);
  refresh();
}

async function copy(button) {
  const toast = document.getElementById("toast"), code = button.previousElementSibling;
  try {
    await navigator.clipboard.writeText(code.textContent);
    toast.textContent = "Copied";
  } catch {
    getSelection().selectAllChildren(code);
    toast.textContent = "The browser would not copy it, so it is selected.";
  }
  toast.animate({ opacity: [1, 1, 1, 0] }, 2500);
}

// A map is one stop for the Tab key, and the arrow keys move among its partitions.
function moveInMap(event, map) {
  const columns = getComputedStyle(map).gridTemplateColumns.split(" ").length;
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns }[event.key];
  if (step) {
    event.preventDefault();
    map.children[[...map.children].indexOf(event.target) + step]?.focus();
  }
}

document.addEventListener("visibilitychange", refresh);
document.addEventListener("input", (event) => event.target.form && filter(event.target.form));
document.addEventListener("submit", (event) => event.preventDefault());
document.addEventListener("click", (event) => {
  const button = event.target.closest("[data-copy]");
  if (button) copy(button);
  if (!event.target.closest(".menu")) document.querySelector(".menu[open]")?.removeAttribute("open");
});
document.addEventListener("keydown", (event) => {
  const map = event.target.closest(".map"), search = document.getElementById("search");
  if (event.altKey || event.ctrlKey || event.metaKey) return;
  if (map) moveInMap(event, map);
  if (event.key === "Escape") document.querySelector(".menu[open]")?.removeAttribute("open");
  if (event.key === "/" && search && event.target !== search) {
    event.preventDefault();
    search.focus();
  }
});

drawCharts();
refresh();
