// Puts the api's refusals, which are written for programmers, in the words of a page's reader.

import { sentence, words } from "./format.js";

const OUTAGES = {
  unreachable: "The orchestrator does not answer",
  unavailable: "Part of the orchestrator is down",
  overloaded: "The orchestrator is overloaded",
  projection_lagging: "A projector is behind the log",
};

// The decoder's messages, and what each means to someone who filled in a field.
const DECODER = [
  [/^Object missing required field `(\w+)`/, (name) => `${fieldName(name)} is missing`],
  [/^Object contains unknown field.*/, () => "it has a parameter that this page does not take"],
  [/^Expected `str` of length >= .*/, () => "must not be empty"],
  [/^Expected `str` of length <= (\d+)/, (limit) => `must be at most ${limit} characters`],
  [/^Expected `array` of length >= .*/, () => "needs at least one entry"],
  [/^Expected `array` of length <= (\d+)/, (limit) => `may have at most ${limit} entries`],
  [/^Expected `(?:int|float)` >= (\S+)/, (limit) => `must be at least ${limit}`],
  [/^Expected `(?:int|float)` <= (\S+)/, (limit) => `must be at most ${limit}`],
  [/^Expected `int.*/, () => "must be a whole number"],
  [/^(?:Expected `|Invalid |leave it out).*/, () => "is not valid"],
  [/^((?:must|may|is) .*)/, (rule) => rule],
];

const FIELD = /^([a-z]\w*)(?:\[\d+\])?: (.*)$/s;
const FIELD_NAMES = { after: "The place in the list", at: "The position", prefix: "The id" };
const UNSEEN_FIELDS = /^(expected\w+|toVersion|\w+Id|digest|sha256)$/;

const fieldName = (name) => FIELD_NAMES[name] ?? words(name);

/** Whether the same request may succeed later. */
export const isOutage = (error) => error.code in OUTAGES;

/** The request's field that a refusal is about, if it names one. */
export const fieldOf = (error) => error.message.match(FIELD)?.[1];

/** One or two sentences. `label` is what the page calls the field that was refused. */
export function explain(error, label) {
  if (isOutage(error)) return `${OUTAGES[error.code]}${error.message && `: ${error.message}`}.`;
  if (error.code === "internal_error") return "The orchestrator had a fault. The api's log has the details.";
  if (!error.code) return `The console had a fault: ${error.message}`;
  const [, field, cause = error.message] = error.message.match(FIELD) ?? [];
  const subject = field ? (label ?? fieldName(field)) : "";
  for (const [pattern, reword] of DECODER) {
    const found = cause.match(pattern);
    if (found) return sentence(`${subject} ${reword(found[1])}`.trim());
  }
  const isCode = field?.includes("_");
  return sentence(!field || isCode || UNSEEN_FIELDS.test(field) ? cause : `${subject}: ${cause}`);
}
