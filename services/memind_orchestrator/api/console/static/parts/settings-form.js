// A form for versioned settings, which routing and the gates share. Each setting is described by
// `{label, hint, choices, min, max}`, and the type of its value chooses its control.

import { h } from "../lib/dom.js";
import { count, onOff, words } from "../lib/format.js";
import { changedNames, merge, parseList, without } from "../lib/settings.js";
import { checkbox, field, names, notice, table } from "./elements.js";

const MAX_ROWS = 8;

export class SettingsForm {
  #settings;
  #read;

  /** `saved` is the snapshot that the edit starts from, and `read` gets the one in force. */
  constructor(settings, saved, read) {
    [this.#settings, this.saved, this.#read] = [settings, saved, read];
  }

  control(name, value = this.saved[name]) {
    const { label, hint, choices, min = 0, max } = this.#settings[name];
    if (typeof value === "boolean") return checkbox(name, label, value);
    if (typeof value === "number") {
      return field(label, h("input", { type: "number", name, min, max, value, required: true }), hint);
    }
    if (choices) {
      const option = (choice) => h("option", { value: choice, selected: choice === value }, words(choice));
      return field(label, h("select", { name }, choices.map(option)), hint);
    }
    const rows = Math.min(value.length + 1, MAX_ROWS);
    const list = h("textarea", { name, rows, spellcheck: "false", autocapitalize: "off" });
    list.value = value.join("\n"); // as a child, its invisible characters would be spelled out, and saved so
    return field(label, list, hint);
  }

  /** The settings that the form's `values` stand for. */
  wanted(values) {
    const parse = (name, saved) => {
      if (Array.isArray(saved)) return parseList(values[name], saved);
      if (typeof saved === "boolean") return name in values;
      return typeof saved === "number" ? Number(values[name]) : values[name];
    };
    return Object.fromEntries(Object.keys(this.#settings).map((name) => [name, parse(name, this.saved[name])]));
  }

  /** After a conflict: moves the edits in `form` on to the version in force, and says what that changed. */
  async catchUp(form, shown = this.#settings) {
    const [base, theirs] = [this.saved, await this.#read()];
    const merged = merge(base, this.wanted(Object.fromEntries(new FormData(form))), theirs);
    for (const name of Object.keys(this.#settings)) {
      const [control, value] = [form.elements[name], merged[name]];
      if (typeof value === "boolean") control.checked = value;
      else control.value = Array.isArray(value) ? value.join("\n") : value;
    }
    this.saved = theirs;
    return conflictNotice(shown, base, theirs, "Your edits are kept, on top of theirs. Check them, and apply again.");
  }
}

/** Says that a command was refused because the settings went from `base` to `theirs` meanwhile. */
export function conflictNotice(settings, base, theirs, advice) {
  return h(
    "div.stack",
    notice("warn", `Not done: someone else made version ${theirs.version} meanwhile`, advice),
    h("h3", "What they changed"),
    differences(settings, base, theirs, ["Before", "Now"]),
  );
}

export function settingValue(value) {
  if (Array.isArray(value)) return names(value);
  if (typeof value === "boolean") return onOff(value);
  return typeof value === "number" ? count(value) : words(value);
}

/** A table of the settings that differ. For a list, it shows the entries that go and those that come. */
export function differences(settings, before, after, [was, will] = ["Now", "After"]) {
  const side = (name, these, others, verb) => {
    if (!Array.isArray(these[name])) return settingValue(these[name]);
    const only = without(these[name], others[name]);
    return only.length ? [`${verb} `, names(only)] : "";
  };
  const columns = {
    Setting: (name) => settings[name].label,
    [was]: (name) => h("span.muted", side(name, before, after, "Removes")),
    [will]: (name) => h("strong", side(name, after, before, "Adds")),
  };
  return table(columns, changedNames(Object.keys(settings), before, after), { none: "No setting differs." });
}
