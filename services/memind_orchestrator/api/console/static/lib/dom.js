// Builds elements (strings always become text nodes), and updates the page in place.

const HANDLERS = ["onclick", "onsubmit", "oninput", "onchange", "onclose"];

// Control characters, bidirectional marks, and other characters that are invisible or look like a space.
const INVISIBLE = /(?![\n ])[\p{Cc}\p{Cf}\p{Z}\p{Default_Ignorable_Code_Point}]/gu;

/** Spells out the characters that could hide, or reorder the text around them. */
export function visible(text) {
  return text.replace(INVISIBLE, (mark) => `⟨U+${mark.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}⟩`);
}

function build(create) {
  return (selector, ...children) => {
    const [tag, ...classes] = selector.split(".");
    const node = create(tag);
    const attributes = children[0]?.constructor === Object ? children.shift() : {};
    for (const [name, value] of Object.entries(attributes)) {
      if (HANDLERS.includes(name)) node[name] = value;
      else if (value !== false && value != null) node.setAttribute(name, value === true ? "" : value);
    }
    node.classList.add(...classes);
    node.append(...nodes(children));
    return node;
  };
}

function nodes(children) {
  return [children]
    .flat(Infinity)
    .filter((child) => child !== false && child != null)
    .map((child) => (child instanceof Node ? child : new Text(visible(String(child)))));
}

/** `h("a.button", {href}, "Text")`. The attributes are optional, and children may be nested, false or null. */
export const h = build((tag) => document.createElement(tag));
export const svg = build((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));

/** Sets the children of `parent`. Matching nodes are reused, which keeps focus, selection and typed text. */
export function patch(parent, children) {
  const wanted = nodes(children);
  wanted.forEach((next, place) => {
    const present = parent.childNodes[place];
    if (!present) parent.append(next);
    else if (present.nodeName !== next.nodeName || present.dataset?.key !== next.dataset?.key)
      present.replaceWith(next);
    else if (next instanceof Element) update(present, next);
    else if (present.data !== next.data) present.data = next.data;
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

function update(present, next) {
  for (const name of present.getAttributeNames()) {
    if (!next.hasAttribute(name)) present.removeAttribute(name);
  }
  for (const { name, value } of next.attributes) {
    if (present.getAttribute(name) !== value) present.setAttribute(name, value);
  }
  for (const name of HANDLERS) present[name] = next[name];
  patch(present, [...next.childNodes]);
}
