// The rollout's steps, what the current one waits for, and the controls that start, pause, resume and abort it.

import { may, read, refusal, send, session } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, duration } from "../lib/format.js";
import { notReadyWarning } from "./checks.js";
import { ask, reasonField } from "./dialog.js";
import { badge, button, field, id, notice, table, time, withCode } from "./elements.js";

const UNITS_MS = { minutes: 60_000, hours: 3_600_000, days: 86_400_000 };

const EXECUTORS = {
  Executor: (each) => id(each.executor),
  "Failed in this step": (each) => `${count(each.failures)} of ${count(each.runs)}`,
  Verdict: (each) => badge(each.verdict),
};

export function steps({ rollout, evidence, waitingFor }, status, readiness) {
  const { state, number, pausedBy, reason } = rollout;
  const start = may("rollout.start") && button("Start a rollout", () => ask(() => starting(readiness)), "primary");
  if (state === "none") {
    const text =
      "No rollout has been started. One widens the canary step by step, while its handoffs are no worse than Native.";
    return h("div.heading", h("p.muted", text), start);
  }
  const isUnfinished = state === "running" || state === "paused";
  return [
    h(
      "div.heading",
      h("p.lead", `Rollout ${number} `, badge(state), pausedBy && ` by ${session.vocabulary.pausedBy[pausedBy]}`),
      h(
        "div.actions",
        state === "running" && control("pause", rollout, status),
        state === "paused" && control("resume", rollout, status),
        isUnfinished ? control("abort", rollout, status) : start,
      ),
    ),
    h(
      "ol.steps",
      { "aria-label": "Percentages of users" },
      rollout.steps.map((percent, index) => step(percent, index, rollout)),
    ),
    h(
      "p.muted",
      `It reached ${rollout.percent}% at `,
      time(rollout.stepStartedAt),
      `. Each step lasts at least ${duration(rollout.minStepMs / 1000)}.`,
    ),
    reason && h("p.muted", "Reason: ", reason),
    waitingFor.length > 0 && [
      h("h3", state === "running" ? "It does not move yet, because" : "It cannot resume, because"),
      h(
        "ul.bullets",
        waitingFor.map((line) => h("li", withCode(line))),
      ),
    ],
    evidence?.executors.length > 0 && table(EXECUTORS, evidence.executors),
  ];
}

/** An admin may have set routing between two steps, or past one, so an earlier step is not said to have passed. */
function step(percent, index, rollout) {
  const current = rollout.steps.findLastIndex((each) => each <= rollout.percent);
  const tone = { running: "busy", paused: "warn", completed: "good" }[rollout.state] ?? "idle";
  const attributes = { class: index <= current && "reached", "aria-current": index === current && "step" };
  return h(`li.${tone}`, attributes, `${percent}%`);
}

const CONTROLS = {
  pause: {
    label: "Pause",
    text: "It stops widening. Routing stays as it is, so the selected users are still handed over.",
  },
  resume: {
    label: "Resume",
    text: "It goes on from the percentage that routing has now. The step's time and evidence start afresh.",
  },
  abort: {
    label: "Abort",
    text: "It ends, and routing returns to the mode and percentage that it had before, unless it is narrower already.",
    danger: true,
  },
};

function control(verb, { number }, { routing }) {
  const { label, text, danger } = CONTROLS[verb];
  const confirm = () =>
    ask({
      title: `${label} rollout ${number}?`,
      subject: { Rollout: number, Routing: `${routing.mode}, ${routing.rolloutPercent}% of users` },
      body: [h("p", text), reasonField()],
      confirm: label,
      danger,
      act: ({ reason }) => send(`rollout.${verb}`, { number, reason: reason || null }),
      done: outcome,
    });
  return may(`rollout.${verb}`) && button(`${label} rollout`, confirm, danger ? "warning" : "plain");
}

const outcome = ({ number, state, percent }) =>
  `Rollout ${number} is ${state}${state === "running" ? `, at ${percent}%` : ""}.`;

async function starting(readiness) {
  let { routing } = await read("GetStatus");
  const defaults = session.vocabulary.rolloutDefaults;
  const unit = (name) => h("option", { selected: name === "hours" }, name);
  return {
    title: "Start a rollout?",
    subject: { "Routing now": routing.effect },
    body: [
      h("p", "Routing goes to canary mode at the first step. The engine widens it each time that a step has passed."),
      field(
        "Steps",
        h("input", { name: "steps", required: true, value: defaults.steps.join(", ") }),
        "Rising percentages of users.",
      ),
      h(
        "div.pair",
        field(
          "Each lasts at least",
          h("input", {
            type: "number",
            name: "minStepMs",
            min: 0,
            step: "any",
            required: true,
            value: defaults.minStepMs / UNITS_MS.hours,
          }),
        ),
        field("Unit", h("select", { name: "unit" }, Object.keys(UNITS_MS).map(unit))),
      ),
      reasonField(),
      notReadyWarning(readiness),
    ],
    confirm: "Start",
    act: (values) =>
      send("rollout.start", {
        expectedVersion: routing.version,
        steps: parseSteps(values.steps),
        minStepMs: Math.round(values.minStepMs * UNITS_MS[values.unit]),
        reason: values.reason || null,
      }),
    done: outcome,
    async onConflict() {
      ({ routing } = await read("GetStatus"));
      return notice(
        "warn",
        "Not done: someone else changed routing meanwhile",
        `${routing.effect} Start again if that is right.`,
      );
    },
  };
}

function parseSteps(text) {
  const percentages = text.split(/[\s,%]+/).filter(Boolean);
  if (percentages.every((each) => /^\d+$/.test(each))) return percentages.map(Number);
  throw refusal("steps: must be whole numbers, such as 1, 5, 25, 100");
}
