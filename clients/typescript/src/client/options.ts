import type { TlsOptions } from "@nats-io/transport-node";
import { type Environment, invalidSetting, PREFIX } from "../environment.js";
import { SetupError } from "../errors.js";

export type Role = "service" | "worker" | "agent" | "admin";

export interface ClientOptions {
  token: string;
  /** The api's address. Reads and streams need it. */
  url?: string;
  /** The broker's address, or a comma list of them. With it, commands go over NATS. */
  natsUrl?: string;
  /** TLS to NATS. Giving it, or a `tls://` address, requires TLS. */
  natsTls?: TlsOptions;
  /** The token's role, which is its user on NATS. The default is `service`. */
  role?: Role;
  /** How long a call is retried. The default, 15 seconds, is longer than an engine takeover. */
  timeoutMs?: number;
}

/** The options for the deployment that the environment names, or else for the local stack. */
export function optionsFrom(environment: Environment, role: Role): ClientOptions {
  const [url, natsUrl] = [environment.text("URL"), environment.text("NATS_URL")];
  if (!url && !natsUrl) {
    throw new SetupError(`no deployment is known: run \`memind-orchestrator up\`, or set ${PREFIX}URL`);
  }
  // A personal token comes first, so that the log names the person. Workers and agents never use it.
  const personal = role === "service" || role === "admin" ? environment.text("TOKEN") : undefined;
  if (personal) return { token: personal, url, role };
  for (const holder of role === "worker" ? [role] : [role, "admin" as const]) {
    const token = environment.text(`${holder.toUpperCase()}_TOKEN`);
    if (token) return { token, url, natsUrl, natsTls: natsTlsFrom(environment), role: holder };
  }
  throw invalidSetting(`${role.toUpperCase()}_TOKEN`, "is not set");
}

export function natsTlsFrom(environment: Environment): TlsOptions | undefined {
  const certFile = environment.text("NATS_CERT_FILE");
  const tls = {
    caFile: environment.text("NATS_CA_FILE"),
    certFile,
    keyFile: environment.text("NATS_KEY_FILE") ?? certFile,
    handshakeFirst: environment.flag("NATS_HANDSHAKE_FIRST"),
  };
  return Object.values(tls).some(Boolean) ? tls : undefined;
}

/** Parse an address. The error leaves the address out, because it may hold a password. */
export function parseAddress(name: string, address: string, schemes: readonly string[]): URL {
  const url = URL.canParse(address) ? new URL(address) : undefined;
  if (url?.hostname && schemes.includes(url.protocol.slice(0, -1)) && !url.username && !url.password)
    return url;
  throw new SetupError(
    `${name}: write each address as ${schemes.join("|")}://HOST:PORT, without credentials`,
  );
}

export const API_SCHEMES = ["http", "https"];
export const BROKER_SCHEMES = ["nats", "tls"];

/** Trim a token, which ends in a newline if it was read from a file, and check that a header can carry it. */
export function parseToken(name: string, token: unknown): string {
  if (typeof token === "string" && /^[!-~]+$/.test(token.trim())) return token.trim();
  throw new SetupError(`${name}: must be printable ASCII, without spaces`);
}
