import { readFileSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import { messageOf, SetupError } from "./errors.js";

export const PREFIX = "MEMIND_ORCHESTRATOR_";

export interface EnvironmentOptions {
  /** The variables to read, in place of `process.env`. */
  env?: Record<string, string | undefined>;
  /** The data directory of a local stack, whose `env` file supplies the variables that are not set. */
  dataDir?: string;
}

/** Reads settings by their names without the prefix. A bad value throws a `SetupError` that names it. */
export class Environment {
  readonly #variables: Map<string, string>;

  constructor({ env = process.env, dataDir }: EnvironmentOptions = {}) {
    this.#variables = normalise(Object.entries(env));
    // The local stack's tokens must never be sent to a deployment that the environment names.
    if (dataDir !== undefined || !["URL", "NATS_URL", "DATABASE_URL"].some((name) => this.text(name))) {
      const directory = dataDir ?? this.directory("DATA_DIR", "XDG_DATA_HOME", "~/.local/share");
      this.#variables = new Map([...normalise(readEnvFile(join(directory, "env"))), ...this.#variables]);
    }
  }

  text(name: string): string | undefined {
    return this.#variables.get(PREFIX + name);
  }

  required(name: string): string {
    const value = this.text(name);
    if (value === undefined) throw invalidSetting(name, "is not set");
    return value;
  }

  list(name: string): string[] {
    return commaList(this.text(name));
  }

  flag(name: string): boolean {
    const value = this.text(name) ?? "0";
    if (/^(1|on|t|true|y|yes)$/i.test(value)) return true;
    if (/^(0|off|f|false|n|no)$/i.test(value)) return false;
    throw invalidSetting(name, "write 1 or 0");
  }

  integer(name: string, fallback: number, min: number, max = Number.MAX_SAFE_INTEGER): number {
    const value = Number(this.text(name) ?? fallback);
    if (Number.isInteger(value) && value >= min && value <= max) return value;
    throw invalidSetting(name, `write a whole number from ${min} to ${max}`);
  }

  /** The directory that a setting names, or else this project's own under an XDG base directory. */
  directory(name: string, xdgVariable: string, xdgDefault: string): string {
    const path =
      this.text(name) ?? join(this.#variables.get(xdgVariable) ?? xdgDefault, "memind-orchestrator");
    return path.replace(/^~(?=$|\/)/, homedir);
  }
}

export function invalidSetting(name: string, problem: string): SetupError {
  return new SetupError(`${PREFIX}${name}: ${problem}`);
}

export function commaList(text = ""): string[] {
  return text
    .split(",")
    .map((item) => item.trim())
    .filter(Boolean);
}

/** Names go to upper case, values are trimmed, and an empty value counts as not set. */
function normalise(entries: [string, string | undefined][]): Map<string, string> {
  return new Map(
    entries.flatMap(([name, value]) => (value?.trim() ? [[name.toUpperCase(), value.trim()]] : [])),
  );
}

function readEnvFile(path: string): [string, string | undefined][] {
  let text;
  try {
    text = readFileSync(path, "utf8");
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === "ENOENT") return [];
    throw new SetupError(`${path} cannot be read: ${messageOf(error)}`);
  }
  const lines = text.matchAll(/^\s*(?:export +)?(\w+) *= *(?:"(.*)"|'(.*)'|(.*?))(?: +#.*)? *$/gm);
  return [...lines].map(([, name = "", doubled, single, bare]) => [name, doubled ?? single ?? bare]);
}
