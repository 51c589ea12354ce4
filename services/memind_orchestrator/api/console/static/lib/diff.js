// Reads a patch in git's format. A file's lines are parsed only when they are shown.

const HEADER = "diff --git ";

/** `{notes, files}`. The notes are what comes before the first file: the worker names there what it left out. */
export function parseDiff(text) {
  // Each line of a hunk begins with a sign or a space, so a file's content cannot pose as a header.
  const [notes, ...patches] = `\n${text}`.split(`\n${HEADER}`);
  return { notes: notes.trim(), files: patches.map(parseFile) };
}

function parseFile(patch) {
  const start = patch.indexOf("\n@@");
  const [paths, ...header] = (start < 0 ? patch : patch.slice(0, start)).split("\n");
  const hunks = start < 0 ? "" : patch.slice(start + 1).replace(/\n$/, "");
  const has = (prefix) => header.some((line) => line.startsWith(prefix));
  return {
    path: pathOf(paths),
    change: has("new file") ? "added" : has("deleted file") ? "deleted" : "modified",
    modes: header.filter((line) => /^(old|new) mode |^new file mode (?!100644)/.test(line)),
    added: occurrences(hunks, "\n+"),
    removed: occurrences(hunks, "\n-"),
    lineCount: hunks ? occurrences(hunks, "\n") + 1 : 0,
    hunks,
  };
}

/** `paths` is `a/PATH b/PATH`, each quoted if it has unusual characters. A rename is shown as it is written. */
function pathOf(paths) {
  const [, quote, path] = paths.match(/^("?)a\/(.*)\1 \1b\/\2\1$/s) ?? [];
  if (path === undefined) return paths;
  return quote ? path.replace(/\\([01][0-7]{2})/g, (_, octal) => String.fromCharCode(parseInt(octal, 8))) : path;
}

function occurrences(text, part) {
  let found = 0;
  for (let at = text.indexOf(part); at >= 0; at = text.indexOf(part, at + 1)) found++;
  return found;
}

/** Yields `{kind, number, text}`. `number` is in the new file or, for a removed line, in the old one. */
export function* linesOf({ hunks }) {
  let before, after;
  for (const line of hunks.split("\n")) {
    const [range, text] = [line.match(/^@@ -(\d+)\S* \+(\d+)/), line.slice(1)];
    if (range) [before, after] = [Number(range[1]), Number(range[2])];
    if (line[0] === "+") yield { kind: "added", number: after++, text };
    else if (line[0] === "-") yield { kind: "removed", number: before++, text };
    else if (line[0] !== " ") yield { kind: "note", text: line };
    else {
      before++;
      yield { kind: "same", number: after++, text };
    }
  }
}
