// Where the reader is: `#/page?parameters`. Ids are parameters, so that any text survives.

import { queryString } from "./api.js";

export function address(page, parameters = {}) {
  const query = queryString(parameters);
  return `#/${page}${query && `?${query}`}`;
}

export function here() {
  const [, page, query] = location.hash.match(/^#\/([^?]*)\??(.*)$/) ?? [];
  return { page: page || "overview", parameters: Object.fromEntries(new URLSearchParams(query)) };
}

export function go(page, parameters) {
  location.hash = address(page, parameters);
}

/** Moves within a page, and leaves no step for the back button. */
export function shift(page, parameters) {
  location.replace(address(page, parameters));
}

/** Asks for the page to be read again, now. */
export function reload() {
  dispatchEvent(new Event("reload"));
}
