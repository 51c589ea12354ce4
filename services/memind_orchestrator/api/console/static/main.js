// Shows the page that the address names, and keeps it current.

import { here } from "./lib/address.js";
import { Refusal, checkSession, session } from "./lib/api.js";
import { Changes } from "./lib/changes.js";
import { patch } from "./lib/dom.js";
import { isOutage } from "./lib/errors.js";
import { goToPlace, keepingFocus, leavePlace } from "./lib/place.js";
import { clickEnded, isPointing } from "./lib/pointer.js";
import { endVisit } from "./lib/visit.js";
import { doubts } from "./pages/doubts.js";
import { evidence } from "./pages/evidence.js";
import { job, jobs } from "./pages/jobs.js";
import { login } from "./pages/login.js";
import { overview } from "./pages/overview.js";
import { plan } from "./pages/plan.js";
import { plans } from "./pages/plans.js";
import { rollout } from "./pages/rollout.js";
import { routing } from "./pages/routing.js";
import { run } from "./pages/run.js";
import { runs } from "./pages/runs.js";
import { system } from "./pages/system.js";
import { workers } from "./pages/workers.js";
import { shell, unavailable } from "./parts/shell.js";

// A page has a `title`, a `section` of the navigation, `load(parameters)` and `view(data, parameters)`.
const PAGES = new Map(
  Object.entries({ overview, evidence, rollout, routing, runs, run, jobs, job, plans, plan, workers, system, doubts }),
);

const UNKNOWN_PAGE = {
  title: "Unknown page",
  section: "overview",
  load: () => Promise.reject(new Refusal({ code: "not_found", message: "the console has no page at this address" })),
};

const TICK_MS = 250;
const POLL_MS = 5000; // heartbeats and readiness change without any event in the log
const BACKOFF_FACTOR = 4; // a page that is slow to read is read less often

const app = document.getElementById("app");
const changes = new Changes({
  onChange: () => (changed = true),
  // The api ends the stream when the session ends. If it cannot be reached, the next load says so.
  onBreak: () => checkSession().catch(() => (changed = true)),
});

let shown = {};
let visiting = subject();
let returnTo;
let latestRequest = 0;
let loading = false;
let changed = false;
let paused = false;
let held = false;
let loadedAt = 0;
let backoffUntil = 0;

function subject() {
  const { page, parameters } = here();
  return `${page} ${parameters.id ?? ""}`;
}

async function load() {
  if (session === null) return draw();
  const { page: name, parameters } = here();
  const page = PAGES.get(name) ?? UNKNOWN_PAGE;
  const [request, began, hash] = [++latestRequest, performance.now(), location.hash];
  [loading, changed] = [true, false];
  const outcome = await (session ? page.load(parameters) : checkSession()).then(
    (data) => ({ data, error: null, readAt: new Date() }),
    // During an outage, keep showing the last data, marked as stale.
    (error) => ({ ...(shown.hash === hash && isOutage(error) ? shown : {}), error }),
  );
  const took = performance.now() - began;
  await clickEnded();
  if (request !== latestRequest) return;
  loading = false;
  loadedAt = performance.now();
  backoffUntil = loadedAt + Math.min(took * BACKOFF_FACTOR, POLL_MS);
  const before = shown;
  shown = { ...outcome, page, parameters, hash, key: visiting };
  draw();
  const turnedPage = before.page && (before.key !== visiting || before.parameters.after !== parameters.after);
  if (returnTo || turnedPage) goToPlace(returnTo);
  returnTo = undefined;
}

function draw() {
  changes.listen(session && !document.hidden);
  if (session === null) return show("Log in", login());
  if (!shown.page) return;
  if (!session) return show("Unavailable", unavailable(shown.error));
  const title = [shown.page.title, shown.parameters.id].filter(Boolean).join(" ");
  show(title, shell({ ...shown, ...view(shown), paused, held, leaving: shown.key !== visiting, togglePause }));
}

function view({ page, data, parameters }) {
  try {
    return { content: data && page.view(data, parameters) };
  } catch (error) {
    reportError(error);
    return { error };
  }
}

function show(title, content) {
  document.title = `${title} · Memind Orchestrator`;
  keepingFocus(() => patch(app, content));
}

function navigate() {
  returnTo = leavePlace();
  if (visiting !== subject()) {
    visiting = subject();
    endVisit();
    app.querySelector("main:not(.login)")?.toggleAttribute("inert", true);
  }
  load();
}

/** Nothing that was read in one session is shown in another, or after its end. */
function changeSession() {
  endVisit();
  [shown, paused, loading] = [{}, false, false];
  latestRequest++;
  if (session) patch(app, null);
  load();
}

function togglePause() {
  paused = !paused;
  if (paused) draw();
  else load();
}

/** Updates are held while a list is hovered or focused, so that its rows do not move under the user. */
function isHeld() {
  return Boolean(app.querySelector(`.moving :focus-visible${isPointing() ? ", .moving:hover" : ""}`));
}

function tick() {
  if (held !== isHeld()) {
    held = !held;
    draw();
  }
  const now = performance.now();
  const due = (changed && now > backoffUntil) || now > loadedAt + POLL_MS;
  if (due && session !== null && !loading && !paused && !document.hidden && !held) load();
}

addEventListener("hashchange", navigate);
addEventListener("sessionchange", changeSession);
addEventListener("reload", load);
addEventListener("redraw", draw);
document.addEventListener("visibilitychange", draw);
setInterval(tick, TICK_MS);
load();
