// What the pointer is doing, so that an update does not move what the user is about to click.

const CLICKABLE = "a, button, summary, .check";

let click = null;
let hasMoved = false;

/** Resolves once no click is under way. A click is lost if its control moves between the press and the release. */
export const clickEnded = () => click?.ended;

/** False from a click until the pointer moves: what has since appeared under it is not being pointed at. */
export const isPointing = () => hasMoved && matchMedia("(hover: hover)").matches;

function press({ button, target }) {
  if (click || button !== 0 || !target.closest(CLICKABLE)) return;
  click = {};
  click.ended = new Promise((resolve) => (click.end = resolve));
}

function release() {
  if (click) setTimeout(click.end); // after the `click` event
  [click, hasMoved] = [null, false];
}

addEventListener("pointerdown", press, { capture: true });
addEventListener("pointermove", () => (hasMoved = true), { capture: true });
// After the last two, the page may never get a `pointerup`.
for (const type of ["pointerup", "pointercancel", "contextmenu", "blur"]) addEventListener(type, release);
