import { messageOf } from "../errors.js";

/** Where the kit's lines go. `console`, pino and winston all fit. */
export interface Logger {
  warn(message: string): void;
  error(message: string): void;
}

/** The kit's log. A logger that throws loses the line, and does not reach Portal's caller. */
export class Log {
  readonly #logger: Logger;

  constructor(logger: Logger) {
    this.#logger = logger;
  }

  write(level: keyof Logger, message: string): void {
    try {
      this.#logger[level](`memind-orchestrator: ${message}`);
    } catch {
      // There is nowhere else to report it.
    }
  }
}

/** A warning about an operation that is retried. It is logged only when the cause changes. */
export class DedupedWarning {
  readonly #log: Log;
  readonly #what: string;
  #cause: string | undefined;

  constructor(log: Log, what: string) {
    this.#log = log;
    this.#what = what;
  }

  log(error: unknown): void {
    const cause = messageOf(error);
    if (cause !== this.#cause) this.#log.write("warn", `${this.#what}: ${cause}`);
    this.#cause = cause;
  }

  clear(): void {
    this.#cause = undefined;
  }
}
