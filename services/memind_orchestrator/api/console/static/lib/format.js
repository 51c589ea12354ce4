// Formats numbers, times and codes for display.

export const NOTHING = "–";

const PROPER_NAMES = /\bp(?=\d)|\bnative\b|\bportal\b/g;

export const count = (number) => number?.toLocaleString("en") ?? NOTHING;
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const onOff = (flag) => (flag ? "on" : "off");
export const listed = (names) => names.join(", ") || "none";

/** Rounded down, so that a rate just short of its threshold never seems to meet it. */
export function percent(rate) {
  if (rate == null) return NOTHING;
  return rate > 0 && rate < 0.001 ? "<0.1%" : `${Math.floor(rate * 1000 + 1e-9) / 10}%`;
}

export const milliseconds = (number) => (number == null ? NOTHING : `${count(number)} ms`);

/** In its two largest units, rounded down: "1 h 30 min". */
export function duration(seconds) {
  if (seconds == null) return NOTHING;
  const amounts = { d: seconds / 86_400, h: (seconds / 3600) % 24, min: (seconds / 60) % 60, s: seconds % 60 };
  const parts = Object.entries(amounts).map(([unit, amount]) => amount >= 1 && `${Math.floor(amount)} ${unit}`);
  const first = parts.findIndex(Boolean);
  return first < 0
    ? "0 s"
    : parts
        .slice(first, first + 2)
        .filter(Boolean)
        .join(" ");
}

/** How long something took, from milliseconds. */
export function elapsed(ms) {
  if (ms == null || ms < 1000) return milliseconds(ms);
  return ms < 60_000 ? `${Math.floor(ms / 100) / 10} s` : duration(ms / 1000);
}

/** `latency_p95` is "Latency P95", and `taskType` is "Task type". */
export function words(code) {
  const text = code.replaceAll("_", " ").replace(/(?<=[a-z])[A-Z]/g, (letter) => ` ${letter.toLowerCase()}`);
  return text.replace(PROPER_NAMES, capitalised).replace(/^./, capitalised);
}

/** With a capital and a full stop. */
export const sentence = (text) => text.replace(/^[a-z](?=[a-z]*[ ,;])/, capitalised).replace(/(?<![.?!])$/, ".");

export function bytes(size) {
  if (size >= 2 ** 20) return `${(size / 2 ** 20).toFixed(1)} MiB`;
  return size >= 2 ** 10 ? `${(size / 2 ** 10).toFixed(1)} KiB` : counted(size, "byte");
}

/** US dollars. Below one dollar, with enough digits to tell the cost of one run from nothing. */
export function dollars(amount) {
  if (amount == null) return NOTHING;
  const digits = amount > 0 && amount < 1 ? { maximumSignificantDigits: 3 } : {};
  return amount.toLocaleString("en", { style: "currency", currency: "USD", ...digits });
}

const capitalised = (word) => word[0].toUpperCase() + word.slice(1);

export const clock = (time) => new Date(time).toLocaleTimeString("en-GB");

/** In the reader's time zone, with the date unless it is today's. */
export function moment(time) {
  const date = new Date(time);
  const today = date.toDateString() === new Date().toDateString();
  return today ? clock(date) : `${date.toLocaleDateString("en-GB", { dateStyle: "medium" })} ${clock(date)}`;
}
