// Findings and origins through the adapter, and a trace whose launches were only watched.

import assert from "node:assert/strict";
import { test } from "node:test";
import type { Finding, Origin } from "../src/requests";
import { answersTrace, Client, trace } from "./support";

async function findings(client: Client): Promise<Finding[]> {
  await Promise.all([client.next("gtrace/checked"), client.ask("gtrace/check")]);
  return (await client.ask<{ findings: Finding[] }>("gtrace/findings")).findings;
}

test("a race has both its threads, and each position can be gone to", async (t) => {
  const client = await Client.open(t, answersTrace("no-barrier"), { sourceScheme: "copy" });
  await client.move("configurationDone");
  const [race, ...others] = await findings(client);
  assert.deepEqual([race?.kind, race?.count, race?.witnesses.length, others], ["race", 64, 2, []]);
  for (const { position, place, thread } of race!.witnesses) {
    await client.move("gtrace/goto", { position });
    const [{ line, source }, { focus }] = [await client.top(), await client.warps()];
    assert.deepEqual([line, source?.path, `${focus.warp}:${focus.lane}`], [place.line, place.source.path, thread]);
  }
  await assert.rejects(client.ask("gtrace/goto", { position: "there" }), /not a position/);
  await assert.rejects(client.ask("gtrace/goto"), /"position" or a "launch"/);
});

test("with no findings, the console says what was covered", async (t) => {
  const client = await Client.open(t, answersTrace("no-barrier-mended"));
  assert.deepEqual(await findings(client), []);
  await client.threadsRequest();
  assert.match(client.output, /No findings\.\nCovered in .*1 of 1 launch recorded/);
});

test("the origin of a NaN leads to the line that made it, and asking moves nothing", async (t) => {
  const client = await Client.open(t, answersTrace("negative-root"));
  const [made, stored] = (await findings(client))[0]!.witnesses;
  await client.move("gtrace/goto", { position: stored!.position });
  const before = (await client.warps()).focus;
  const question = { expression: "root", frameId: (await client.top()).id };
  const { rows } = await client.ask<Origin>("gtrace/origin", question);
  assert.deepEqual((await client.warps()).focus, before);
  assert.match(rows[0]!.value, /nan/);
  assert.deepEqual([rows[0]!.place.line, rows[1]!.place.line], [made!.place.line, made!.place.line - 1]);
  assert.match(rows[1]!.text!, /^float variance =/);
  await client.move("gtrace/goto", { position: rows[1]!.position });
  assert.equal((await client.top()).line, rows[1]!.place.line);
  await assert.rejects(client.ask("gtrace/origin", { expression: "absent" }), /No symbol "absent"/);
});

test("a trace with no recorded thread opens at the host's line of its first NaN", async (t) => {
  const client = await Client.open(t, answersTrace("train"));
  const [breakpoint] = await client.breakAt("/anywhere/train.py", { line: 12 });
  assert.match(breakpoint!.message!, /no recorded thread/);
  await client.move("configurationDone");
  const stack = async (): Promise<string[]> => (await client.stack()).map(({ name, line }) => `${name}:${line}`);
  assert.deepEqual(await stack(), ["loss_of:14", "<module>:21"]);
  assert.deepEqual((await client.scopesRequest({ frameId: (await client.top()).id })).body.scopes, []);
  assert.match(await client.value("info launch", "repl"), /Operation: aten::div/);
  for (const request of ["next", "continue", "gtrace/warps", "gtrace/origin", "disassemble"]) {
    await assert.rejects(client.ask(request), /no recorded thread/);
  }
  const [first, second] = await findings(client);
  assert.deepEqual([first?.place.line, first?.launch, first?.witnesses], [14, 529, []]);
  await client.move("gtrace/goto", { launch: second!.launch });
  assert.equal((await client.threadsRequest()).body.threads[0]?.name, `Host at launch ${second!.launch}`);
  assert.match(client.output, /MulBackward0/);
});

test("a Triton tile opens into rows and elements, which have origins", async (t) => {
  const client = await Client.open(t, trace("../triton/product"));
  await client.breakAt("/anywhere/triton_product.py", { line: 19, condition: "acc[82, 7] > 14" });
  assert.equal((await client.move("configurationDone")).reason, "breakpoint");
  const { acc, K } = await client.children(await client.scope("Locals"));
  assert.deepEqual([acc?.indexedVariables, K?.value], [128, "112"]);
  const [row] = Object.values(await client.children(acc!.variablesReference, { start: 82, count: 1 }));
  const [element] = Object.values(await client.children(row!.variablesReference, { start: 7, count: 1 }));
  assert.deepEqual([element?.value, await client.value("rows[82]")], ["95", "210"]);
  const question = { expression: element!.evaluateName, frameId: (await client.top()).id };
  assert.ok((await client.ask<Origin>("gtrace/origin", question)).rows.some(({ place }) => place.line === 18));
});
