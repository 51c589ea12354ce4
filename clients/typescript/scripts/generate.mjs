// Writes src/generated from the repository's schemas. Every build runs it, and git ignores its output.
import { mkdir, readFile, writeFile } from "node:fs/promises";
import { URL } from "node:url";
import openapiTS, { astToString } from "openapi-typescript";

const OUTPUT = new URL("../src/generated/", import.meta.url);

async function readSchema(name) {
  return JSON.parse(await readFile(new URL(`../../../schemas/${name}`, import.meta.url), "utf8"));
}

const { $defs: messages } = await readSchema("messages.json");
const openapi = await readSchema("openapi.json");
const asyncapi = await readSchema("asyncapi.json");

/** The definitions of both files. OpenAPI adds those that are not part of a command or a read. */
const schemas = {
  ...JSON.parse(JSON.stringify(messages).replaceAll('"#/$defs/', '"#/components/schemas/')),
  ...openapi.components.schemas,
};

const operations = Object.entries(openapi.paths).flatMap(([path, methods]) =>
  Object.entries(methods).map(([method, operation]) => ({
    ...operation,
    method: method.toUpperCase(),
    path,
  })),
);
const commands = operations.filter(({ operationId }) => `command.${operationId}.request` in messages);
const reads = operations.filter(({ operationId }) => `read.${operationId}.query` in messages);
const feeds = Object.keys(messages).flatMap((name) => /^stream\.(.+)/.exec(name)?.[1] ?? []);

const json = (value) => JSON.stringify(value, null, 2);
const typeOf = (name) => `components["schemas"][${json(name)}]`;
const table = (rows, entry) => json(Object.fromEntries(rows.map((row) => [row.operationId, entry(row)])));

function documented(description, code) {
  return description ? `/** ${description.replaceAll("*/", "*\\/")} */\n${code}` : code;
}

/** An interface with one member for each operation, which holds the types of the operation's `parts`. */
function operationTypes(name, rows, kind, parts) {
  const members = rows.map(({ operationId, description }) => {
    const fields = parts.map((part) => `${part}: ${typeOf(`${kind}.${operationId}.${part}`)}`);
    return documented(description, `${json(operationId)}: { ${fields.join("; ")} };`);
  });
  return `export interface ${name} {\n${members.join("\n")}\n}`;
}

function types() {
  const named = Object.entries(schemas).filter(([name]) => /^[A-Z][A-Za-z0-9]*$/.test(name));
  return [
    'import type { components } from "./components.js";',
    ...named.map(([name, { description }]) =>
      documented(description, `export type ${name} = ${typeOf(name)};`),
    ),
    operationTypes("Commands", commands, "command", ["request", "reply"]),
    operationTypes("Reads", reads, "read", ["query", "reply"]),
    `export interface Feeds {\n${feeds.map((feed) => `${feed}: ${typeOf(`stream.${feed}`)};`).join("\n")}\n}`,
  ];
}

function tables() {
  const resolved = (name) => schemas[schemas[name].$ref?.split("/").at(-1) ?? name];
  const command = ({ operationId, "x-roles": roles }) => ({
    subject: asyncapi.channels[operationId].address,
    roles,
    waitMs: resolved(`command.${operationId}.request`).properties?.waitMs?.default ?? 0,
  });
  const text = ({ minLength, maxLength, pattern }) =>
    `{ minLength: ${minLength}, maxLength: ${maxLength}, pattern: new RegExp(${json(pattern)}) }`;
  const { StartRun, Check, NativeOutcome, ShadowOutcome } = schemas;
  return [
    `export const ROUTES = ${table(operations, ({ method, path }) => ({ method, path }))} as const;`,
    `export const COMMANDS = ${table(commands, command)} as const;`,
    `export const ROUTING_SUBJECT = ${json(asyncapi.channels["stream.routing"].address)};`,
    `export const FEED_WAIT_MS = ${resolved("read.ListEvents.query").properties.wait["x-wait-ms"]};`,
    `export const ID = ${text(StartRun.properties.runId)};`,
    `export const LABEL = ${text(StartRun.properties.taskType)};`,
    `export const CHECK_STATUSES: readonly unknown[] = ${json(Check.properties.status.enum)};`,
    `export const NATIVE_STATUSES: readonly unknown[] = ${json(NativeOutcome.properties.status.enum)};`,
    `export const SESSION_BUCKETS = ${ShadowOutcome.properties.sessionBucket.anyOf[0].exclusiveMaximum};`,
  ];
}

async function components() {
  const document = { openapi: openapi.openapi, info: openapi.info, components: { schemas } };
  // A field that has a default may be left out of a request, so it stays optional.
  return [astToString(await openapiTS(document, { defaultNonNullable: false, emptyObjectsUnknown: true }))];
}

await mkdir(OUTPUT, { recursive: true });
for (const render of [components, types, tables]) {
  const parts = ["// Generated from schemas/ by scripts/generate.mjs.", ...(await render())];
  await writeFile(new URL(`${render.name}.ts`, OUTPUT), `${parts.join("\n\n")}\n`);
}
