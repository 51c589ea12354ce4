// Events in order. Choosing one, or moving the slider, shows the state at its position.

import { address, here, replaceAddress } from "../lib/address.js";
import { h, widget } from "../lib/dom.js";
import { counted } from "../lib/format.js";
import { card, id, time } from "./elements.js";

const WINDOW = 16; // a plan's run can have tens of thousands of events

/** `state` is `{title, content}` at the position `parameters.at`, if the address has one. */
export function timeline(page, events, parameters, state) {
  const { at } = parameters;
  const last = events.length - 1;
  const chosen = at ? events.findLastIndex((event) => event.position <= Number(at)) : last;
  const first = Math.max(0, Math.min(chosen - WINDOW / 2, events.length - WINDOW));
  const end = Math.min(first + WINDOW, events.length);
  const to = (index) => ({ ...parameters, at: events[index]?.position });
  const jump = (label, index) => h("a", { href: address(page, to(index)) }, label);

  const entry = (event, offset) => {
    const index = first + offset;
    return h(
      "li",
      { "data-key": event.position, class: index > chosen && "later", "aria-current": index === chosen && "step" },
      jump(
        [
          h("strong", event.step && [id(event.step), " "], event.summary),
          h("span.muted", time(event.timestamp), ` · ${event.actor} · position ${event.position}`),
        ],
        index,
      ),
      at && index === chosen && event.data && h("pre", JSON.stringify(event.data, null, 2)),
    );
  };

  const slider = widget("div.slider", "slider", (element) => {
    const input = element.firstChild ?? element.appendChild(h("input", { type: "range", "aria-label": "Replay" }));
    input.max = last;
    input.oninput = () => replaceAddress(page, to(input.valueAsNumber < last ? input.valueAsNumber : null));
    if (here().parameters.at !== at) return; // it has been moved again since this was read
    input.value = chosen;
    input.ariaValueText = `position ${events[chosen]?.position ?? 0}`;
  });

  return card(
    { title: "Timeline", aside: at ? jump("Back to now", null) : counted(events.length, "event") },
    slider,
    at &&
      h(
        "section.inset.stack",
        { "aria-label": `${state.title} at position ${at}` },
        h("h3", `At position ${at}`),
        state.content,
      ),
    first > 0 && jump(counted(first, "earlier event"), first - 1),
    h("ol.timeline", events.slice(first, end).map(entry)),
    end <= last && jump(counted(events.length - end, "later event"), end),
  );
}
