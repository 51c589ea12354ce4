// Lets the conformance suite drive the built package, by JSON lines on standard input and output.
import process from "node:process";
import { createInterface } from "node:readline";
import { HandoffInDoubt, PortalKit, Refusal, SetupError } from "memind-orchestrator";

const print = (message) => process.stdout.write(`${JSON.stringify(message)}\n`);

function describe(error) {
  const { message } = error;
  if (error instanceof SetupError) return { kind: "setup", message };
  if (error instanceof HandoffInDoubt)
    return { kind: error.runDeleted ? "run_deleted" : "in_doubt", message };
  return { kind: error instanceof Refusal ? error.code : "exception", message };
}

async function serve(kit) {
  const calls = {
    observe: ({ tasks }) => tasks.map((task) => kit.observe(task)),
    finished: ({ tasks, status }) => tasks.forEach((task) => kit.finished(task, status)),
    validate: ({ task, checks, ...counts }) => kit.validatePageData(task, checks, counts),
    handOff: ({ task, work }) => kit.handOff(task, work),
    settle: ({ task }) => kit.settle(task),
    result: ({ task }) => kit.result(task),
    routingVersion: () => kit.routingVersion,
  };

  async function answer({ id, call, ...fields }) {
    try {
      print({ id, result: (await calls[call](fields)) ?? null });
    } catch (error) {
      print({ id, error: describe(error) });
    }
  }

  print({ ready: true });
  for await (const line of createInterface({ input: process.stdin })) void answer(JSON.parse(line));
  await kit.close();
}

await PortalKit.start().then(serve, (error) => {
  print({ error: describe(error) });
  process.exitCode = 1;
});
