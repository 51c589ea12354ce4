// A run's whole replay, joined from all pages. Each event of its timeline has a `summary`.

import { query } from "./api.js";

async function readPage(request) {
  const { replay, summaries } = await query("SummarizeRun", request);
  return { ...replay, timeline: replay.timeline.map((event, index) => ({ ...event, summary: summaries[index] })) };
}

/** `at` is a position from the address. Text that is no number is sent as it is, for the api to refuse. */
export async function readReplay(runId, at) {
  const whole = await readPage({ runId, at: /^\d+$/.test(at) ? Number(at) : at });
  for (let after = whole.nextCursor; after;) {
    const page = await readPage({ runId, at: whole.position, after });
    whole.timeline = whole.timeline.concat(page.timeline);
    whole.jobs = whole.jobs.concat(page.jobs);
    after = page.nextCursor;
  }
  return whole;
}

export const eventsOfJob = ({ timeline }, { jobId }) => timeline.filter((event) => event.stream === `job/${jobId}`);
