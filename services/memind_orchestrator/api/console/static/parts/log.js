// An attempt's log, scrolled to its end. It comes from the artifacts once the attempt has ended, and is live until then.

import { redraw } from "../lib/address.js";
import { h, widget } from "../lib/dom.js";
import { explain } from "../lib/errors.js";
import { artifactContent, followOutput, mayFollowOutput, mayReadArtifacts } from "../lib/output.js";
import { remembered } from "../lib/visit.js";

const BLOCK_CHARACTERS = 16_384; // the browser lays out only the blocks that are in view
const MAX_LIVE_BLOCKS = 512;

export function log(job, attempt) {
  const stored = ["log", "checks"].map((name) => attempt.artifacts.get(name)).filter(Boolean);
  const key = `log ${job.jobId} ${attempt.number}`;
  if (attempt.outcome && stored.length) return mayReadArtifacts(job) ? storedLog(key, stored) : withheld();
  return mayFollowOutput() ? liveLog(`${key} ${attempt.outcome}`, job, attempt) : withheld();
}

const withheld = () => h("p.muted", "The log is private. Your role may not read it.");

function storedLog(key, artifacts) {
  const contents = artifacts.map(artifactContent);
  const { error } = contents.find((content) => content.error) ?? {};
  if (error) return h("p.muted", "The log cannot be shown. ", explain(error));
  if (!contents.every((content) => "text" in content)) return h("p.muted", "Loading the log…");
  return logBox(`stored ${key}`, (blocks) => {
    for (const { text } of contents) write(blocks, text.endsWith("\n") ? text : `${text}\n`);
  });
}

function liveLog(key, { jobId }, attempt) {
  const stream = remembered(key, () => ({}));
  function update(changes) {
    Object.assign(stream, changes);
    queueMicrotask(redraw);
  }
  const box = logBox(`live ${key}`, (blocks) => {
    let heldReturn = ""; // a carriage return waits for the next text, which may begin with its line feed
    function onPart({ text, gap }) {
      if (gap) blocks.append(h("p.gap", gap));
      else {
        write(blocks, (heldReturn + text).replace(/\r$/, ""));
        heldReturn = text.endsWith("\r") ? "\r" : "";
      }
      dropOldest(blocks);
      if (!stream.hasOutput) update({ hasOutput: true });
    }
    followOutput({ jobId, attempt, element: blocks, onPart, onState: (state) => update({ state }) });
  });
  return h("div.live-log", { class: !stream.hasOutput && "silent" }, box, streamState(stream, attempt));
}

function streamState({ state, hasOutput }, { outcome }) {
  const line = (tone, text) => h("p.stream", { role: "status" }, tone && h(`span.dot.${tone}`), text);
  if (state === "ended") return !hasOutput && line(null, "No output of this attempt is stored.");
  if (state === "reconnecting") return line("warn", "The output is not arriving. Reconnecting…");
  if (outcome || !state) return line(null, "Loading the log…");
  return line("good", hasOutput ? "Live output" : "No output yet");
}

/** `fill` is called once, with the element that takes the blocks. */
function logBox(key, fill) {
  return widget("div.log", key, (element) => {
    if (element.firstChild) return;
    Object.assign(element, { tabIndex: 0, role: "group", ariaLabel: "Log" });
    fill(element.appendChild(h("div")));
  });
}

/** Appends text. As in the CLI, a carriage return starts a new line, so that no output can overwrite another. */
function write(blocks, output) {
  let text = output.replace(/\r\n?/g, "\n");
  while (text) {
    const last = blocks.lastChild;
    const block = last?.isOpen ? last : blocks.appendChild(Object.assign(h("pre"), { size: 0 }));
    const end = endOfBlock(text, BLOCK_CHARACTERS - block.size);
    block.append(...h("span", text.slice(0, end)).childNodes);
    block.size += end;
    block.isOpen = block.size < BLOCK_CHARACTERS || (text[end - 1] !== "\n" && block.size < 2 * BLOCK_CHARACTERS);
    text = text.slice(end);
  }
}

/** A full block ends with its line. A line that is longer than a block is cut, between characters. */
function endOfBlock(text, room) {
  const limit = room + BLOCK_CHARACTERS;
  const lineEnd = text.slice(0, limit).indexOf("\n", room - 1);
  if (lineEnd >= 0) return lineEnd + 1;
  return Math.min(text.length, text.codePointAt(limit - 1) > 0xffff ? limit + 1 : limit);
}

function dropOldest(blocks) {
  if (blocks.childElementCount <= MAX_LIVE_BLOCKS) return;
  while (blocks.childElementCount >= MAX_LIVE_BLOCKS) blocks.firstChild.remove();
  blocks.prepend(h("p.gap", "Earlier output is not shown"));
}
