// A job's attempts. The chosen one is shown with its checks, its log and its changes.

import { address } from "../lib/address.js";
import { Refusal, artifactUrl } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { explain } from "../lib/errors.js";
import { bytes, counted, elapsed, words } from "../lib/format.js";
import { mayReadArtifacts } from "../lib/output.js";
import { changeTag, diff } from "./diff.js";
import { badge, card, id, names, notice, tabs, time } from "./elements.js";
import { log } from "./log.js";
import { describeReason } from "./outcome.js";
import { usage } from "./snapshots.js";

/** `result` is the run's, for a reader who may have it. Its private parts describe one attempt. */
export function attemptCards({ job, attempts, result }, page, parameters) {
  const chosen = attempts.find((each) => String(each.number) === parameters.attempt) ?? attempts.at(-1);
  if (!chosen) return null;
  const report = result?.attempt === chosen.number ? result : null;
  const tab = ({ number }) => [
    `Attempt ${number}`,
    address(page, { ...parameters, attempt: number }),
    number === chosen.number,
  ];
  return [
    attempts.length > 1 && tabs("Attempts", attempts.map(tab)),
    result instanceof Refusal && notice("warn", "The agent's last message cannot be read", explain(result)),
    report?.summary && card({ title: "The agent's last message" }, message(report.summary)),
    attemptCard(job, chosen),
    changesCard(job, chosen, report),
  ];
}

const message = (text) => h("p.message", { dir: "auto", tabindex: 0 }, text);

function attemptCard(job, attempt) {
  const { number, workerId, outcome, reason, startedAt, endedAt, checks } = attempt;
  const used = job.attemptUsage.find((each) => each.attempt === number)?.usage;
  const about = [
    ["on ", id(workerId)],
    startedAt && ["started ", time(startedAt)],
    startedAt && endedAt && `took ${elapsed(new Date(endedAt) - new Date(startedAt))}`,
    used && job.attemptUsage.length > 1 && usage(used),
  ];
  const isInOutcome = reason === job.reason && number === job.attempt && job.status !== "retryable";
  return card(
    { title: `Attempt ${number}`, aside: about.map((part) => part && h("span", part)) },
    reason && !isInOutcome && h("p", badge(outcome), " ", describeReason(reason)),
    checks.length > 0 && h("ul.rows", { "aria-label": "Checks" }, checks.map(check)),
    log(job, attempt),
    mayReadArtifacts(job) && attempt.artifacts.size > 0 && downloads(attempt),
  );
}

function check({ name, status, durationMs }) {
  const passed = status === "passed";
  return h(
    "li",
    h(`span.mark.${passed ? "good" : "bad"}`, { "aria-hidden": true }, passed ? "✓" : "✕"),
    h("div", id(name)),
    h("span.measure.muted", `${words(status)} · ${elapsed(durationMs)}`),
  );
}

function downloads({ number, artifacts }) {
  const each = (artifact) => download(artifact, artifact.name, `attempt-${number}-${artifact.name}`);
  return h("p.downloads", "Download", [...artifacts.values()].map(each));
}

export function download(artifact, label, fileName) {
  return h("a", { href: artifactUrl(artifact), download: fileName }, `${label} (${bytes(artifact.size)})`);
}

function changesCard(job, attempt, report) {
  const patch = attempt.artifacts.get("diff");
  if (!patch && !attempt.filesChangedCount) return null;
  const conflicts = report?.conflicts ?? [];
  const aside = [attempt.filesChangedCount > 0 && counted(attempt.filesChangedCount, "file"), changesBadge(job, attempt)];
  return card(
    { title: "Changes", aside },
    conflicts.length > 0 && h("div", "Not applied, because somebody else changed them: ", names(conflicts)),
    changesBody(job, patch, report),
  );
}

function changesBody(job, patch, report) {
  if (!mayReadArtifacts(job)) return h("p.muted", "The diff is private. Your role may not read it.");
  return patch ? diff(patch) : fileList(report);
}

/** Whether the changes are in the workspace, if the attempt's events say so. */
function changesBadge(job, { changes, outcome }) {
  if (outcome === "succeeded" && !job.dispatch.apply) return badge("proposed", "Proposed, not applied");
  if (changes === "applied") return badge("done", "Applied");
  if (changes === "discarded") return badge("discarded", "Discarded, not applied");
  if (changes === "incomplete") return badge("failed", "Not all applied");
  return changes && (outcome ? badge("indeterminate", "Not known to be applied") : badge("running", "Being applied"));
}

function fileList(report) {
  const file = ({ path, change }) => h("li", id(path), changeTag(change));
  return [h("p.muted", "The worker kept no diff."), report && h("ul.rows", report.filesChanged.map(file))];
}
