// The session, and the api's reads and commands by name.

const TIMEOUT_MS = 15_000;

export class Refusal extends Error {
  constructor({ code, message }) {
    super(message);
    this.code = code;
  }
}

/** `{name, role, may}`, or null. */
export let session = null;

export const may = (name) => session?.may.includes(name) ?? false;

async function call(method, path, { body, headers } = {}) {
  let response, reply;
  try {
    response = await fetch(`api/${path}`, {
      method,
      body: body && JSON.stringify(body),
      headers: { "Memind-Console": "1", ...headers },
      signal: AbortSignal.timeout(TIMEOUT_MS),
    });
    reply = await response.json();
  } catch {
    throw new Refusal({ code: "unavailable", message: "the api does not answer" });
  }
  if (response.status === 401) session = null;
  if (!response.ok) throw new Refusal(reply.error ?? { code: "unavailable", message: `HTTP ${response.status}` });
  return reply;
}

/** A query string of the parameters that have a value. */
export function queryString(parameters) {
  return String(new URLSearchParams(Object.entries(parameters).filter(([, value]) => value != null && value !== "")));
}

export const read = (name, parameters = {}) => call("GET", `reads/${name}?${queryString(parameters)}`);
export const send = (name, body) => call("POST", `commands/${name}`, { body });

export async function resume() {
  session = await call("GET", "session");
}

export async function logIn(token) {
  session = await call("POST", "session", { headers: { Authorization: `Bearer ${token}` } });
}

export async function logOut() {
  await call("DELETE", "session");
  session = null;
}
