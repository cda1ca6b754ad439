// The adapter through a working session: sources that are absent or edited, restarts, logpoints and the console.

import assert from "node:assert/strict";
import * as fs from "node:fs";
import * as path from "node:path";
import { test } from "node:test";
import type { DebugProtocol as Dap } from "@vscode/debugprotocol";
import { tracesNamed } from "../src/names";
import { Client, COLLATZ, folder, lineOf, recordC, trace } from "./support";

const ITEM = "i == 70";
const COPIES = { sourceScheme: "copy" };

function counting(start: number): string {
  return `int main(void) {\n  int total = ${start};\n  for (int i = 0; i < 5; i++)\n    total += i;\n  return 0;\n}\n`;
}

/** The frame that an editor shows after a stop that is no step or breakpoint. */
async function prominent(client: Client): Promise<Dap.StackFrame> {
  return (await client.stack()).find(({ presentationHint }) => presentationHint !== "subtle")!;
}

test("a copy's URI and its breakpoints mean the same in the next session", async (t) => {
  const first = await Client.open(t, trace("collatz"), COPIES);
  await first.move("configurationDone");
  const { source, instructionPointerReference } = await first.top();
  assert.match(source!.path!, /^copy:\/.*collatz\.cu\?[0-9a-f]{8}$/);
  const listing = await first.disassembleRequest({
    memoryReference: instructionPointerReference!,
    instructionCount: 1,
  });
  assert.equal(listing.body?.instructions[0]?.location?.path, source!.path);

  const second = await Client.open(t, trace("collatz"), COPIES);
  const [breakpoint] = await second.breakAt(source!.path!, { line: lineOf("keep") });
  assert.deepEqual([breakpoint?.source?.path, breakpoint?.message], [source!.path, undefined]);
  assert.equal((await second.move("configurationDone")).reason, "breakpoint");
  const { content } = await second.ask<{ content: string }>("source", { source: { path: source!.path } });
  assert.equal(content, fs.readFileSync(COLLATZ, "utf8"));
});

test("a copy from an earlier recording is not taken for the present text", async (t) => {
  const cwd = folder(t);
  const copyOf = async (start: number): Promise<[Client, string]> => {
    const file = recordC(cwd, counting(start));
    fs.rmSync(path.join(cwd, "main.c"));
    const client = await Client.open(t, file, COPIES);
    await client.move("configurationDone");
    return [client, (await client.top()).source!.path!];
  };
  const [[, earlier], [client, present]] = [await copyOf(1), await copyOf(2)];
  assert.match((await client.ask<{ content: string }>("source", { source: { path: present } })).content, /total = 2/);
  await assert.rejects(client.ask("source", { source: { path: earlier } }), /another text/);
  const [breakpoint] = await client.breakAt(earlier, { line: 4 });
  assert.deepEqual([breakpoint?.verified, breakpoint?.source?.path], [true, present]);
  assert.match(breakpoint!.message!, /differs/);
});

test("instructions name no source that the editor could not open", async (t) => {
  const cwd = folder(t);
  const file = recordC(cwd, counting(1), "--no-source");
  fs.rmSync(path.join(cwd, "main.c"));
  const client = await Client.open(t, file, COPIES);
  await client.move("configurationDone");
  const memoryReference = (await client.top()).instructionPointerReference!;
  const [here] = (await client.disassembleRequest({ memoryReference, instructionCount: 1 })).body!.instructions;
  assert.deepEqual([here?.address, here?.location, here?.line], [memoryReference, undefined, undefined]);
});

test("an edited file gives way to the copy, and its breakpoints stay on their statements", async (t) => {
  const [file, text] = [path.join(folder(t), "collatz.cu"), fs.readFileSync(COLLATZ, "utf8")];
  fs.writeFileSync(file, text);
  const client = await Client.open(t, trace("collatz"), COPIES);
  const [before] = await client.breakAt(file, { line: lineOf("peak") });
  await client.move("configurationDone");
  const shownAfterStep = async (): Promise<string> => {
    await client.move("next");
    return (await client.top()).source!.path!;
  };
  assert.equal(await shownAfterStep(), file);
  await client.ask("gtrace/edited", { unsaved: [file] });
  await client.move("gtrace/select");
  assert.match((await client.top()).source!.path!, /^copy:/);
  await client.ask("gtrace/edited", { unsaved: [] });
  assert.equal(await shownAfterStep(), file);

  fs.writeFileSync(file, `// One.\n// Two.\n${text}`);
  assert.match(await shownAfterStep(), /^copy:/);
  const [after] = await client.breakAt(file, { line: lineOf("peak") + 2 });
  assert.deepEqual([after?.id, after?.line], [before!.id, lineOf("peak") + 2]);
  await client.move("continue");
  assert.equal((await client.top()).line, lineOf("peak"));
});

test("restart counts hits afresh, and opens a trace that has been recorded again", async (t) => {
  const cwd = folder(t);
  const client = await Client.open(t, recordC(cwd, counting(100)));
  const breakAtThirdRound = () => client.breakAt(path.join(cwd, "main.c"), { line: 4, hitCondition: "3" });
  await breakAtThirdRound();
  for (const [request, args] of [
    ["configurationDone", {}],
    ["restart", {}],
    ["evaluate", { expression: "run", context: "repl" }],
  ] as const) {
    await client.move(request, args);
    assert.equal(await client.value("total"), "101", request);
  }
  recordC(cwd, counting(200));
  await Promise.all([client.next("initialized"), client.ask("restart")]);
  await breakAtThirdRound();
  await client.move("configurationDone");
  assert.equal(await client.value("total"), "201");
});

test("a client that recorded the program is told to restart by itself", async (t) => {
  const client = await Client.start(t);
  const told = client.next<Dap.CapabilitiesEvent["body"]>("capabilities");
  await client.ask("launch", { trace: trace("collatz"), program: "./app" });
  assert.deepEqual((await told).capabilities, { supportsRestartRequest: false });
});

test("a logpoint prints each lane's message, and ends no motion in either direction", async (t) => {
  const client = await Client.at(t, "walk", ITEM);
  await client.breakAt(COLLATZ, { line: lineOf("odd"), logMessage: "odd {value}" });
  for (let steps = 0; steps < 3; steps++) {
    await client.move("next");
  }
  for (const [request, mark] of [
    ["next", "peak"],
    ["stepBack", "call"],
  ]) {
    client.output = "";
    assert.equal((await client.move(request!)).reason, "step");
    assert.equal((await client.top()).line, lineOf(mark!));
    assert.match(client.output, /^\[1\.3:4\] odd 17\n\[1\.3:6\] odd 19$/m);
  }
  await client.breakAt(COLLATZ, ...["loop", "return"].map((mark) => ({ line: lineOf(mark), logMessage: "here" })));
  assert.equal((await client.move("continue")).description, "End of the recording");
  assert.match(client.output, /\(\d+ more messages are left out/);

  const logMessage = "{i} has {value} {absent} {";
  await client.breakAt(COLLATZ, { line: lineOf("share"), logMessage, condition: "i == 70 || i == 71" });
  await client.move("reverseContinue");
  assert.match(client.output, /^\[1\.3:6\] 70 has 1 <No symbol "absent".*> \{\n\[1\.3:7\] 71 has 1 /m);
});

test("disable and enable in the console reach the editor", async (t) => {
  const client = await Client.at(t, "load");
  const [set] = await client.breakAt(COLLATZ, { line: lineOf("keep") });
  for (const [command, verified] of [
    ["disable", false],
    ["enable", true],
  ] as const) {
    const changed = client.next<Dap.BreakpointEvent["body"]>("breakpoint");
    await client.value(`${command} ${set!.id}`, "repl");
    const { reason, breakpoint } = await changed;
    assert.deepEqual([reason, breakpoint.id, breakpoint.verified], ["changed", set!.id, verified]);
    assert.equal((await client.breakAt(COLLATZ, { line: lineOf("keep") }))[0]?.verified, verified);
  }
});

test("a disabled breakpoint that the editor unticks keeps its number, and a tick enables it", async (t) => {
  const client = await Client.at(t, "load");
  const [set] = await client.breakAt(COLLATZ, { line: lineOf("keep") });
  await client.value(`disable ${set!.id}`, "repl");
  await client.breakAt(COLLATZ);
  const [again] = await client.breakAt(COLLATZ, { line: lineOf("keep") });
  assert.deepEqual([again?.id, again?.verified], [set!.id, true]);
});

test("up and down in the console make their frame the one that the editor shows", async (t) => {
  const client = await Client.at(t, "odd");
  const frameId = (await client.top()).id;
  const type = (expression: string) => client.move("evaluate", { expression, context: "repl", frameId });
  assert.equal((await type("up")).reason, "goto");
  assert.equal((await prominent(client)).name, "longest");
  // An editor that stays in the innermost frame does not undo the command.
  assert.equal(await client.value("n", "repl"), "180");
  await type("down");
  assert.equal((await prominent(client)).name, "follow");
});

test("picking a thread focuses it, and every stop first withdraws the earlier ones", async (t) => {
  const client = await Client.at(t, "store", "i == 64");
  await client.move("evaluate", { expression: "last lengths[40]", context: "repl" });
  const other = (await client.threadsRequest()).body.threads.find(({ id }) => id !== client.threadId)!;
  const events: string[] = [];
  client.on("continued", ({ body }: Dap.ContinuedEvent) => events.push(`continued ${body.allThreadsContinued}`));
  client.on("stopped", () => events.push("stopped"));
  assert.equal((await client.move("gtrace/select", { threadId: other.id })).threadId, other.id);
  assert.ok(other.name.startsWith(`Thread ${(await client.warps()).focus.warp},`));
  await client.ask("gtrace/select", { threadId: other.id, frameId: (await client.top()).id });
  await client.threadsRequest();
  assert.deepEqual(events, ["continued true", "stopped"]);
});

test("Step Back from a failed assert stays in the user's code", async (t) => {
  const program = "#include <assert.h>\nint main(int count) {\n  int twice = 2 * count;\n  assert(twice == 5);\n}\n";
  const client = await Client.open(t, recordC(folder(t), program));
  assert.equal((await client.move("configurationDone")).reason, "exception");
  assert.equal((await prominent(client)).name, "main");
  for (const line of [4, 3]) {
    await client.move("stepBack");
    const top = await client.top();
    assert.deepEqual([top.name, top.line], ["main", line]);
  }
});

test("a trace's name stands for the files that record makes of it", (t) => {
  const cwd = path.join(folder(t), "50%p");
  const files = ["a+b.12.gt", "a+b.x.gt", "aab.12.gt", "node-1/0.gt", "100%.gt", "trace.gt", "trace.rank2.gt", "é.gt"];
  fs.mkdirSync(path.join(cwd, "node-1"), { recursive: true });
  files.forEach((file) => fs.writeFileSync(path.join(cwd, file), ""));
  const named = (name: string): string[] => [...tracesNamed(name, cwd).keys()].map((file) => path.relative(cwd, file));
  assert.deepEqual(["a+b.%p.gt", "./%h/%r.gt", "100%%.gt", "trace.gt", "é.gt", "absent/%p.gt"].map(named), [
    ["a+b.12.gt"],
    ["node-1/0.gt"],
    ["100%.gt"],
    ["trace.gt", "trace.rank2.gt"],
    ["é.gt"],
    [],
  ]);
});
