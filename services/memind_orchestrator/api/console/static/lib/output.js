// What a job wrote: its artifacts, and an attempt's live output. Each is read once in a visit.

import { redraw } from "./address.js";
import { may, queryString, readArtifact } from "./api.js";
import { isOutage } from "./errors.js";
import { bytes } from "./format.js";
import { remembered, visitSignal } from "./visit.js";

const RETRY_MS = 2000;

// These only choose what to offer. The api enforces the same roles.
export const mayReadArtifacts = (job) => may(job.dispatch?.step ? "run.steps" : "run.result");
export const mayFollowOutput = () => may("run.result");

/** `{text}` or `{error}`, or `{}` until it arrives. The page is then drawn again. */
export function artifactContent(artifact) {
  const content = remembered(`artifact ${artifact.jobId} ${artifact.sha256}`, () => ({}));
  const isDue = content.error ? isOutage(content.error) && performance.now() > content.retryAt : !("text" in content);
  if (isDue && !content.reading) {
    content.reading = readArtifact(artifact)
      .then(
        (text) => ({ text, error: null }),
        (error) => ({ error, retryAt: performance.now() + RETRY_MS }),
      )
      .then((outcome) => Object.assign(content, outcome, { reading: null }))
      .then(redraw);
  }
  return content;
}

/**
 * Follows one attempt, and passes each `{text}` or `{gap}` to `onPart`. `onState` is given `live`, `reconnecting` or
 * `ended`. Stops when `element` has left the page. A hidden tab disconnects, as in changes.js.
 */
export function followOutput({ jobId, attempt, element, onPart, onState }) {
  const signal = visitSignal();
  let cursor = `${attempt.number}-0-0`; // the start of the attempt's live output
  let source = null;
  let hasEnded = false;

  function disconnect() {
    source?.close();
    source = null;
  }

  function end() {
    hasEnded = true;
    disconnect();
    onState("ended");
  }

  function receive({ data }) {
    const event = JSON.parse(data);
    if (event.attempt !== attempt.number) return end();
    onPart(event.type === "text" ? event : { gap: describeGap(event) });
    cursor = event.cursor;
  }

  function connect() {
    source = new EventSource(`api/output?${queryString({ jobId, cursor, follow: !attempt.outcome })}`);
    for (const type of ["text", "gap", "end"]) source.addEventListener(type, receive);
    source.onopen = () => onState("live");
    source.onerror = () => {
      disconnect();
      onState("reconnecting");
    };
  }

  function supervise() {
    if (hasEnded || signal.aborted || !element.isConnected) {
      clearInterval(timer);
      disconnect();
    } else if (document.hidden) disconnect();
    else if (!source) connect();
  }

  const timer = setInterval(supervise, RETRY_MS);
  signal.addEventListener("abort", supervise);
  supervise();
}

function describeGap({ skippedBytes }) {
  return skippedBytes == null ? "The end of this output did not arrive" : `${bytes(skippedBytes)} of output skipped`;
}
