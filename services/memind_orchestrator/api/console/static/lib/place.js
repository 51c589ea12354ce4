// Keeps the reader's place, which is the scroll position and the focus, across updates and in the browser's history.

const FOCUSABLE = "a[href], button, input, select, textarea, summary";

const places = new Map();
let entry = nameEntry();

history.scrollRestoration = "manual";

function nameEntry() {
  if (!history.state?.entry) history.replaceState({ entry: Math.random() }, "");
  return history.state.entry;
}

/** What identifies a control after the page has been drawn again. */
function signature(element) {
  const key = element.closest("[data-key]:not(form, input)")?.dataset.key;
  return `${key} ${element.nodeName} ${element.getAttribute("href") ?? (element.name || element.textContent)}`;
}

function focusOn(wanted) {
  const controls = [...document.querySelectorAll(`main :is(${FOCUSABLE})`)];
  const found = controls.find((control) => signature(control) === wanted);
  (found ?? document.querySelector("main [data-landing]") ?? document.querySelector("main"))?.focus({ preventScroll: true });
}

/** Call it when the address has changed. Returns the place to go back to, if the reader has been here before. */
export function leavePlace() {
  places.set(entry, { top: scrollY, focus: signature(document.activeElement) });
  entry = nameEntry();
  return places.get(entry);
}

/** Without a place, goes to the start of the page, and focuses its `data-landing` control if it has one. */
export function goToPlace({ top = 0, focus } = {}) {
  scrollTo(0, top);
  focusOn(focus);
}

/** Runs `draw`. If that removes the focused control, its replacement gets the focus, or else the page does. */
export function keepingFocus(draw) {
  const focused = document.activeElement;
  const wanted = signature(focused);
  draw();
  if (focused !== document.body && document.activeElement === document.body) focusOn(wanted);
}
