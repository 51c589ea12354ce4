// The page's address: `#/page?parameters`. Ids go in the parameters, where any text is safe.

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

/** Changes the address without adding a history entry. */
export function replaceAddress(page, parameters) {
  location.replace(address(page, parameters));
}

/** Reloads the current page's data now. */
export function reload() {
  dispatchEvent(new Event("reload"));
}

/** Draws the current page again from the data that it has. */
export function redraw() {
  dispatchEvent(new Event("redraw"));
}
