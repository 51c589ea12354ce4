// Shows the page that the address names, and keeps it current.

import { here } from "./lib/address.js";
import { resume, session } from "./lib/api.js";
import { Changes } from "./lib/changes.js";
import { patch } from "./lib/dom.js";
import { job, jobs } from "./pages/jobs.js";
import { login } from "./pages/login.js";
import { overview } from "./pages/overview.js";
import { plan } from "./pages/plan.js";
import { plans } from "./pages/plans.js";
import { routing } from "./pages/routing.js";
import { run } from "./pages/run.js";
import { runs } from "./pages/runs.js";
import { shell } from "./parts/shell.js";

// A page has a `title`, a `section` of the navigation, `load(parameters)` and `view(data, parameters)`.
const PAGES = new Map(Object.entries({ overview, runs, run, jobs, job, routing, plans, plan }));

const TICK_MS = 250;
const POLL_MS = 5000; // heartbeats and readiness change without any event in the log
const BACKOFF_FACTOR = 4; // a page that is slow to read is read less often

const app = document.getElementById("app");
const changes = new Changes(() => (changed = true));
const canHover = matchMedia("(hover: hover)");

let shown = {};
let latestRequest = 0;
let loading = false;
let changed = false;
let paused = false;
let held = false;
let loadedAt = 0;
let backoffUntil = 0;

async function load() {
  if (!session) return draw();
  const { page: name, parameters } = here();
  const page = PAGES.get(name) ?? overview;
  const [request, began, hash] = [++latestRequest, performance.now(), location.hash];
  [loading, changed] = [true, false];
  const outcome = await page.load(parameters).then(
    (data) => ({ data, error: null, readAt: new Date() }),
    // During an outage, keep showing the last data, marked as stale.
    (error) => ({ ...(shown.hash === hash && isOutage(error) ? shown : {}), error }),
  );
  if (request !== latestRequest) return;
  loading = false;
  loadedAt = performance.now();
  backoffUntil = loadedAt + Math.min((loadedAt - began) * BACKOFF_FACTOR, POLL_MS);
  const navigated = shown.page && shown.page !== page;
  shown = { ...outcome, page, parameters, hash };
  draw();
  if (navigated) {
    scrollTo(0, 0);
    document.querySelector("main")?.focus({ preventScroll: true });
  }
}

const isOutage = (error) => ["unavailable", "overloaded", "projection_lagging"].includes(error.code);

/** Updates are held while a list is hovered or focused, so that its rows do not move under the user. */
function isHeld() {
  return Boolean(app.querySelector(`.moving :focus-visible${canHover.matches ? ", .moving:hover" : ""}`));
}

function draw() {
  changes.listen(session && !document.hidden);
  if (!session) {
    shown = {};
    document.title = "Log in · Memind Orchestrator";
    document.querySelector("dialog")?.close();
    return patch(app, login());
  }
  if (!shown.page) return;
  document.title = `${shown.page.title} · Memind Orchestrator`;
  patch(app, shell({ ...shown, paused, held, togglePause }));
}

function togglePause() {
  paused = !paused;
  if (paused) draw();
  else load();
}

function tick() {
  if (held !== isHeld()) {
    held = !held;
    draw();
  }
  const now = performance.now();
  const due = (changed && now > backoffUntil) || now > loadedAt + POLL_MS;
  if (due && session && !loading && !paused && !document.hidden && !held) load();
}

await resume().catch(() => {}); // without a session, the log-in page follows
addEventListener("hashchange", load);
addEventListener("reload", load);
document.addEventListener("visibilitychange", draw);
setInterval(tick, TICK_MS);
load();
