// A diff by file. The first files start open. Any other is drawn when the reader opens it.

import { linesOf, parseDiff } from "../lib/diff.js";
import { h, widget } from "../lib/dom.js";
import { explain } from "../lib/errors.js";
import { count, counted, words } from "../lib/format.js";
import { artifactContent } from "../lib/output.js";
import { button, id } from "./elements.js";

const OPEN_FILES = 5;
const OPEN_LINES = 400;
const LINES_AT_A_TIME = 1000;
const SIGNS = { added: "+", removed: "-" };

export function diff(artifact) {
  const { text, error } = artifactContent(artifact);
  if (error) return h("p.muted", "The diff cannot be shown. ", explain(error));
  if (text === undefined) return h("p.muted", "Loading the diff…");
  return widget("div.diff", artifact.sha256, (element) => element.firstChild || element.append(...draw(text)));
}

function draw(text) {
  const { notes, files } = parseDiff(text);
  let lines = 0;
  const sections = files.map((file, index) => {
    lines += file.lineCount;
    return fileSection(file, index < OPEN_FILES && lines <= OPEN_LINES);
  });
  const notesSection = notes && h("details", h("summary", "Paths that the diff does not show"), h("pre", notes));
  return [...sections, notesSection].filter(Boolean);
}

export const changeTag = (change) => change !== "modified" && h("span.tag", words(change));

function fileSection(file, open) {
  const summary = h(
    "summary",
    id(file.path),
    changeTag(file.change),
    h(
      "span.measure",
      file.added > 0 && h("span.good", `+${count(file.added)}`),
      file.removed > 0 && h("span.bad", `-${count(file.removed)}`),
    ),
  );
  const fill = () => section.childElementCount === 1 && section.append(fileBody(file));
  const section = h("details.file", { open, ontoggle: fill }, summary);
  if (open) fill();
  return section;
}

function fileBody(file) {
  const notes = file.modes.length || file.lineCount ? file.modes : ["No lines differ"];
  const body = h(
    "div.lines",
    notes.map((text) => line({ kind: "note", text })),
  );
  const lines = linesOf(file);
  let left = file.lineCount;

  function showMore() {
    const length = Math.min(left, LINES_AT_A_TIME);
    left -= length;
    body.append(...Array.from({ length }, () => line(lines.next().value)));
    if (left) body.append(button(`Show more (${counted(left, "line")} left)`, replaceWithMore, "quiet"));
  }

  function replaceWithMore({ target }) {
    showMore();
    target.nextSibling.tabIndex = -1;
    target.nextSibling.focus();
    target.remove();
  }

  showMore();
  return body;
}

function line({ kind, number, text }) {
  // Only a changed line shows its carriage return, since that may be all that differs.
  const shown = kind === "same" ? text.replace(/\r$/, "") : text;
  return h(`div.line.${kind}`, h("span", number), h("span", SIGNS[kind]), h("code", shown));
}
