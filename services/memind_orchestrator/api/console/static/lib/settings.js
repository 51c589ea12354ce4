// Settings as a form holds them: reading what was typed, and merging it with a change that someone else made.

const isSame = (a, b) => JSON.stringify(a) === JSON.stringify(b);

/** The entries of `list` that `others` lacks. */
export function without(list, others) {
  const known = new Set(others);
  return list.filter((entry) => !known.has(entry));
}

/** Names are separated by commas or lines. A line that is a saved name stays whole, with any commas and spaces. */
export function parseList(text, saved) {
  const known = new Set(saved);
  const names = text
    .split(/\r?\n/)
    .flatMap((line) => (known.has(line) ? line : line.split(",").map((name) => name.trim())));
  return [...new Set(names)].filter(Boolean).sort();
}

/** The names of the settings in which `after` differs from `before`. The order of a list does not count. */
export function changedNames(names, before, after) {
  const normal = (value) => (Array.isArray(value) ? value.toSorted() : value);
  return names.filter((name) => !isSame(normal(before[name]), normal(after[name])));
}

/** `theirs`, with the edits that turned `base` into `mine`. In a list, each addition and removal is one edit. */
export function merge(base, mine, theirs) {
  const merged = { ...theirs };
  for (const name of changedNames(Object.keys(mine), base, mine)) {
    const [was, now] = [base[name], mine[name]];
    merged[name] = Array.isArray(now)
      ? [...new Set([...without(theirs[name], without(was, now)), ...without(now, was)])].sort()
      : now;
  }
  return merged;
}
