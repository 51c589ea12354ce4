// Builds elements (strings always become text nodes), and updates the page in place.

// Control characters, bidirectional marks, and other characters that are invisible or look like a space.
const INVISIBLE = /(?![\n\t ])[\p{Cc}\p{Cf}\p{Z}\p{Default_Ignorable_Code_Point}]/u;

// Where such a character is ordinary spelling: a joiner in an Arabic or Indic word, and the parts of an emoji.
const JOINING = String.raw`[\p{scx=Arab}\p{scx=Deva}\p{scx=Beng}\p{scx=Guru}\p{scx=Gujr}\p{scx=Knda}\p{scx=Mlym}\p{scx=Sinh}\p{scx=Taml}\p{scx=Telu}]`;
const SPELLING = [
  String.raw`[\u200c\u200d](?<=${JOINING}.)(?=${JOINING})`,
  String.raw`\u200d(?<=[\p{Extended_Pictographic}\p{Emoji_Modifier}]\ufe0f?.)(?=\p{Extended_Pictographic})`,
  String.raw`\ufe0f(?:(?<=\p{Extended_Pictographic}.)|(?=\u20e3))`,
];
const HIDDEN = new RegExp(`(?=${INVISIBLE.source})(?!${SPELLING.join("|")}).`, "gsu");
const NOT_PLAIN_ASCII = /[^\n\t -~]/;

/** Spells out the characters that could hide, or reorder the text around them. */
export function visible(text) {
  if (!NOT_PLAIN_ASCII.test(text)) return text;
  return text.replace(HIDDEN, (mark) => `⟨U+${mark.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}⟩`);
}

function build(create) {
  return (selector, ...children) => {
    const [tag, ...classes] = selector.split(".");
    const node = create(tag);
    const attributes = children[0]?.constructor === Object ? children.shift() : {};
    if (classes.length) node.classList.add(...classes);
    for (const [name, value] of Object.entries(attributes)) {
      if (value === false || value == null) continue;
      if (name.startsWith("on")) node[name] = (node.handlers ??= {})[name] = value;
      else if (name === "class") node.classList.add(...value.split(" ").filter(Boolean));
      else node.setAttribute(name, value === true ? "" : value);
    }
    for (const child of nodes(children)) node.append(child);
    return node;
  };
}

function nodes(children) {
  return [children]
    .flat(Infinity)
    .filter((child) => child !== false && child != null && child !== "")
    .map((child) => (child instanceof Node ? child : new Text(visible(String(child)))));
}

/** `h("a.button", {href}, "Text")`. The attributes are optional, and children may be nested, false or null. */
export const h = build((tag) => document.createElement(tag));
export const svg = build((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));

/**
 * An element that manages its own content, such as a log that grows or a drawing that is zoomed. It stays in the
 * page for as long as `key` is the same. After every update, `draw` is called with the element that is in the page.
 */
export function widget(selector, key, draw) {
  return Object.assign(h(selector, { "data-key": key, "data-widget": true }), { draw });
}

/** Sets the children of `parent`. Matching nodes are reused, which keeps focus, selection and typed text. */
export function patch(parent, children) {
  reconcile(parent, nodes(children));
  for (const element of parent.querySelectorAll("[data-widget]")) element.draw(element);
}

/** Nodes match if they have the same tag, first class, and `data-key` or label. */
function identity(node) {
  if (!(node instanceof Element)) return node.nodeName;
  return `${node.nodeName} ${node.classList[0]} ${node.dataset.key ?? node.getAttribute("aria-label")}`;
}

function reconcile(parent, wanted) {
  const unused = Map.groupBy([...parent.childNodes].reverse(), identity);
  const children = wanted.map((next) => {
    const present = unused.get(identity(next))?.pop();
    if (present) update(present, next);
    return present ?? next;
  });
  for (const node of [...unused.values()].flat()) node.remove();
  let following = parent.firstChild;
  for (const child of children) {
    if (child === following) following = following.nextSibling;
    else parent.insertBefore(child, following);
  }
}

function update(present, next) {
  if (!(next instanceof Element)) {
    if (present.data !== next.data) present.data = next.data;
  } else if (next.draw) {
    present.draw = next.draw;
  } else {
    if (present instanceof HTMLDetailsElement) next.open = present.open; // the reader opens and closes it
    updateAttributes(present, next);
    reconcile(present, [...next.childNodes]);
  }
}

function updateAttributes(present, next) {
  for (const name of present.getAttributeNames()) {
    if (!next.hasAttribute(name)) present.removeAttribute(name);
  }
  for (const { name, value } of next.attributes) {
    if (present.getAttribute(name) !== value) present.setAttribute(name, value);
  }
  for (const name in { ...present.handlers, ...next.handlers }) present[name] = next.handlers?.[name] ?? null;
  present.handlers = next.handlers;
}
