// A run's whole replay, joined from all pages.

import { read } from "./api.js";

export async function readReplay(query) {
  const whole = await read("ReplayRun", query);
  for (let after = whole.nextCursor; after; ) {
    const page = await read("ReplayRun", { ...query, at: whole.position, after });
    whole.timeline = whole.timeline.concat(page.timeline);
    whole.jobs = whole.jobs.concat(page.jobs);
    after = page.nextCursor;
  }
  return whole;
}
