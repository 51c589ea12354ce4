// Events in order. Choosing one, or moving the slider, replays the page to its position.

import { address, replaceAddress } from "../lib/address.js";
import { h } from "../lib/dom.js";
import { counted, words } from "../lib/format.js";
import { card, time } from "./elements.js";

const WINDOW = 200; // a plan's run can have tens of thousands of events

export function timeline(page, moments, { id, at }) {
  const last = moments.length - 1;
  const chosen = at ? moments.findLastIndex((moment) => moment.position <= Number(at)) : last;
  const first = Math.max(0, Math.min(chosen - WINDOW / 2, moments.length - WINDOW));
  const to = (place) => ({ id, at: place < last ? moments[place].position : null });

  const slider = h("input", {
    type: "range",
    max: last,
    value: chosen,
    "aria-label": "Replay",
    "aria-valuetext": `position ${moments[chosen]?.position ?? 0}`,
    oninput: (event) => replaceAddress(page, to(event.target.valueAsNumber)),
  });
  // A slider that was dragged ignores its attribute, so it is replaced unless it is in use.
  slider.dataset.key = document.activeElement?.type === "range" ? document.activeElement.dataset.key : chosen;

  const entry = (moment, offset) => {
    const place = first + offset;
    return h(
      "li",
      { class: place > chosen && "later", "aria-current": place === chosen && "step" },
      h(
        "a",
        { href: address(page, to(place)) },
        h("strong", words(moment.type.replace(/^(workflow|executor)_/, ""))),
        h("span.muted", time(moment.timestamp), ` · ${moment.actor} · position ${moment.position}`),
      ),
      place === chosen && h("pre", moment.data ? JSON.stringify(moment.data, null, 2) : "Erased."),
    );
  };

  const aside = at ? h("a", { href: address(page, { id }) }, "Back to now") : counted(moments.length, "event");
  return card({ title: "Timeline", aside }, slider, h("ol.timeline", moments.slice(first, first + WINDOW).map(entry)));
}
