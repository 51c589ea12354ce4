// The session, and the api's reads and commands by name.

const TIMEOUT_MS = 15_000;

/** `code` is one of the api's, or `unreachable` if no reply of the api's arrived. */
export class Refusal extends Error {
  constructor({ code, message }) {
    super(message);
    this.code = code;
  }
}

/** A refusal that the console itself makes, as when a reply shows that nothing happened. */
export const refusal = (message) => new Refusal({ code: "invalid_request", message });

/** `{name, role, may, vocabulary}`. It is null without a session, and undefined until the api has said which. */
export let session;

/** Whether the last session ended without a log-out on this page. */
export let sessionLost = false;

export const may = (name) => session?.may.includes(name) ?? false;

function setSession(next, { lost = false } = {}) {
  [session, sessionLost] = [next, lost];
  dispatchEvent(new Event("sessionchange"));
}

async function call(method, path, { body, headers, asText = false } = {}) {
  const sentIn = session;
  let response, reply;
  try {
    response = await fetch(`api/${path}`, {
      method,
      body: body && JSON.stringify(body),
      headers: { "Memind-Console": "1", ...headers },
      signal: AbortSignal.timeout(TIMEOUT_MS),
    });
    reply = await (asText && response.ok ? response.text() : response.json());
  } catch {
    // Without a reply in JSON, the api was not reached.
  }
  if (reply != null && response.ok) return reply;
  if (!reply?.error?.code) {
    throw new Refusal({ code: "unreachable", message: response ? `a proxy answered HTTP ${response.status}` : "" });
  }
  if (response.status === 401 && session !== null && session === sentIn) setSession(null, { lost: Boolean(session) });
  throw new Refusal(reply.error);
}

/** A query string of the parameters that have a value. */
export function queryString(parameters) {
  return String(new URLSearchParams(Object.entries(parameters).filter(([, value]) => value != null && value !== "")));
}

export const read = (name, parameters = {}) => call("GET", `reads/${name}?${queryString(parameters)}`);
export const send = (name, body) => call("POST", `commands/${name}`, { body });
export const layOut = (body) => call("POST", "layout", { body });

/** A read whose parameters are private, and so go in the body. */
export const readByPost = (name, body) => call("POST", `reads/${name}`, { body });

const artifactPath = ({ jobId, sha256 }) => `artifact?${queryString({ jobId, sha256 })}`;
export const artifactUrl = (artifact) => `api/${artifactPath(artifact)}`;
export const readArtifact = (artifact) => call("GET", artifactPath(artifact), { asText: true });

/** One of the console's own reads, which take a body. */
export const query = (name, body) => call("POST", `queries/${name}`, { body });

/** The list in `field`, joined from every page. `readPage` is given the cursor. */
export async function readAll(field, readPage, after) {
  const { [field]: list, nextCursor } = await readPage(after);
  return nextCursor == null ? list : list.concat(await readAll(field, readPage, nextCursor));
}

/** For one part of a page: its refusal becomes its value, so the rest is still shown. An outage fails the page. */
export function optional(reading) {
  return reading.catch((error) => {
    if (error instanceof Refusal && !["unreachable", "unavailable", "unauthorized"].includes(error.code)) return error;
    throw error;
  });
}

/** Asks the api whether there is a session. Throws if it cannot say. */
export async function checkSession() {
  const found = await call("GET", "session").catch(ignoreLoggedOut);
  if (found && JSON.stringify(found) !== JSON.stringify(session)) setSession(found);
}

export async function logIn(token) {
  setSession(await call("POST", "session", { headers: { Authorization: `Bearer ${token}` } }));
}

export async function logOut() {
  await call("DELETE", "session").catch(ignoreLoggedOut);
  setSession(null);
}

function ignoreLoggedOut(error) {
  if (error.code !== "unauthorized") throw error;
}
