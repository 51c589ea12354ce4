/** Restricts where Portal sends its token and events: to loopback, or to origins named in its environment. */
import { isIPv4 } from "node:net";
import { API_SCHEMES, BROKER_SCHEMES, parseAddress } from "../client/options.js";
import { commaList, type Environment, PREFIX } from "../environment.js";
import { SetupError } from "../errors.js";

export interface Addresses {
  /** The api's address. */
  url: string;
  /** The broker's address, or a comma list of them. */
  natsUrl?: string;
}

const DEFAULT_PORTS: Record<string, string> = { "http:": "80", "https:": "443" };
const NATS_PORT = "4222";

/** The addresses that Portal gave, which must be allowed, or else those in the environment. */
export function chooseAddresses(environment: Environment, given: Partial<Addresses>): Addresses {
  const origins = (name: string, schemes: string[]) =>
    environment.list(name).map((address) => originOf(parseAddress(PREFIX + name, address, schemes)));
  const declared = new Set([
    ...origins("URL", API_SCHEMES),
    ...origins("NATS_URL", BROKER_SCHEMES),
    ...origins("ALLOWED_ORIGINS", [...API_SCHEMES, ...BROKER_SCHEMES]),
  ]);

  // Return the normalised address that was checked. Another URL parser might read the input differently.
  const allowed = (name: string, url: URL) => {
    const origin = originOf(url);
    if (declared.has(origin) || isLoopback(url.hostname.toLowerCase())) return origin;
    throw new SetupError(`${name}: ${origin} is not loopback; add it to ${PREFIX}ALLOWED_ORIGINS`);
  };
  const api = parseAddress("url", given.url ?? environment.required("URL"), API_SCHEMES);
  const servers = commaList(given.natsUrl ?? environment.text("NATS_URL")).map((server) =>
    allowed("natsUrl", parseAddress("natsUrl", server, BROKER_SCHEMES)),
  );
  return {
    url: allowed("url", api) + api.pathname.replace(/\/+$/, ""),
    natsUrl: servers.join(",") || undefined,
  };
}

function originOf({ protocol, hostname, port }: URL): string {
  return `${protocol}//${hostname.toLowerCase()}:${port || (DEFAULT_PORTS[protocol] ?? NATS_PORT)}`;
}

function isLoopback(host: string): boolean {
  return host === "localhost" || host === "[::1]" || (isIPv4(host) && host.startsWith("127."));
}
