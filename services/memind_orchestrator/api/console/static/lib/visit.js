// A visit is one stay on a page about one subject. It ends when the page or its `id` changes, or the session does.

let controller = new AbortController();
let values = new Map();

/** Aborts when the visit ends. Give it to whatever a page starts, such as a stream or a listener. */
export const visitSignal = () => controller.signal;

/** A value that lasts for the visit, such as a cache or a zoom level. `create` makes it on first use. */
export function remembered(key, create) {
  if (!values.has(key)) values.set(key, create());
  return values.get(key);
}

export function endVisit() {
  controller.abort();
  [controller, values] = [new AbortController(), new Map()];
}
