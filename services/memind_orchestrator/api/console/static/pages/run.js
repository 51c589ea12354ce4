// One run: what happened and why, its attempts or its steps, and its timeline.

import { Refusal, may, read, send } from "../lib/api.js";
import { attemptsOf } from "../lib/attempts.js";
import { h } from "../lib/dom.js";
import { eventsOfJob, readReplay } from "../lib/replay.js";
import { attemptCards } from "../parts/attempts.js";
import { badge, card, facts, heading, id, names } from "../parts/elements.js";
import { banner, jobPhase, runOutcome, statusBadge } from "../parts/outcome.js";
import { holdNotice, runActions } from "../parts/run-actions.js";
import { stepCards } from "../parts/run-steps.js";
import { rulesCard, runFacts } from "../parts/snapshots.js";
import { timeline } from "../parts/timeline.js";

export const run = {
  title: "Run",
  section: "runs",

  async load({ id: runId, at, steps: after }) {
    const [replay, then] = await Promise.all([readReplay(runId), at && readReplay(runId, at)]);
    return { replay, then, ...(await readProgress(replay, Number(after) || 0)) };
  },

  view({ replay, then, result, steps, holds }, parameters) {
    const job = ownJob(replay);
    const attempts = job ? attemptsOf(eventsOfJob(replay, job)) : [];
    const events = timeline("run", replay.timeline, parameters, then && { title: "Run", content: stateAt(then) });
    const top = heading(["Run ", id(replay.runId)], runActions(replay, steps));
    if (!replay.run) return [top, deleted(replay), events];
    return [
      top,
      runOutcome({ replay, job, attempts, steps }),
      holdNotice(replay, holds),
      detailColumns(
        job ? attemptCards({ job, attempts, result }, "run", parameters) : stepCards(replay, steps, parameters),
        [card({ title: "Details" }, runFacts(replay)), replay.handoff && rulesCard(replay.handoff)],
        events,
      ),
    ];
  },
};

/**
 * What the log's public events lack, as far as the reader may have it: a coding run's `result`, a page of a plan's
 * `steps`, and the `holds` on workspaces. The engine has the first two, and the page is still shown while it is down.
 */
export async function readProgress({ run: snapshot, runId, execution }, after) {
  const ask = (name, body) => may(name) && send(name, body).catch(refusalAsValue);
  const [result, steps, fleet] = await Promise.all([
    snapshot?.gating && !snapshot.plan && ask("run.result", { runId }),
    execution && ask("run.steps", { runId, after }),
    snapshot?.gating && read("GetFleet").catch(refusalAsValue),
  ]);
  return { result, steps, holds: fleet?.heldWorkspaces ?? [] };
}

/** Unlike with `optional`, an outage does not fail the page. */
function refusalAsValue(error) {
  if (error instanceof Refusal && error.code !== "unauthorized") return error;
  throw error;
}

/** On a narrow screen, the facts come between the work and the timeline. */
export function detailColumns(work, side, events) {
  return h("div.detail", h("div.work.stack", work), h("div.side.stack", side), events);
}

/** The one job of a coding run. An observe-only run's job is never dispatched. */
const ownJob = ({ run: snapshot, jobs }) => jobs.find((job) => job.jobId === snapshot?.jobId && job.dispatch);

function deleted({ erased }) {
  return (
    erased &&
    banner({ status: "deleted" }, "This run was deleted. Its content is erased, and the order of its events remains.")
  );
}

function stateAt(replay) {
  const { run: snapshot, execution } = replay;
  if (!snapshot) return h("p", replay.erased ? "Its state is erased." : "The run had not begun.");
  const job = ownJob(replay);
  const nodes = Map.groupBy(Object.entries(execution?.nodes ?? {}), ([, status]) => status);
  const group = ([status, entries]) => h("div", badge(status), " ", names(entries.map(([node]) => node)));
  return facts({
    Run: statusBadge(snapshot.status),
    Reason: snapshot.reason && id(snapshot.reason),
    Job: job && badge(job.status, jobPhase(job)),
    Attempt: job?.attempt || null,
    Nodes: execution && [...nodes].map(group),
  });
}
