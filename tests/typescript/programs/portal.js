// Serves a task for each line of input, and prints how it ended. The test adds an import or a require before this.
async function main() {
  const kit = await PortalKit.start();
  const client = Client.fromEnv();
  for await (const line of createInterface({ input: process.stdin })) {
    const { routingVersion, runId, workspace } = JSON.parse(line);
    while (kit.routingVersion !== routingVersion) await new Promise((resolve) => setTimeout(resolve, 10));
    const task = { runId, taskType: "page_data", userId: "u1", sessionId: "s1" };
    const work = { instruction: "Add a line", executor: "command", workspace, tenantId: "t1", authorized: true };
    const { engine, decision, cause, run } = await kit.handOff(task, work);
    if (engine === "native") kit.finished(task, "succeeded");
    const files = run && (await kit.result(task)).filesChanged.map((file) => file.path);
    let output = "";
    for await (const event of run ? client.jobOutput(run.jobId) : []) output += event.text ?? "";
    console.log(JSON.stringify({ engine, reason: decision.reason, cause, files, output }));
  }
  await Promise.all([kit.close(), client.close()]);
}

main();
