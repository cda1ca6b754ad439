// The packaged extension in VS Code, on traces from another machine, with no source on the disk.

import * as fs from "node:fs";
import * as path from "node:path";
import { test } from "node:test";
import { answersTrace, lineOf, trace } from "./support";
import {
  activeTab,
  arrowAt,
  command,
  newWorkspace,
  openEditor,
  parts,
  pick,
  stopDebugging,
  threadsView,
  typeInConsole,
  variable,
} from "./workbench";

test("VS Code debugs the traces of a bug report", async (t) => {
  const workspace = newWorkspace(t);
  for (const file of [trace("collatz"), answersTrace("negative-root"), answersTrace("train")]) {
    fs.copyFileSync(file, path.join(workspace, path.basename(file)));
  }
  const page = await openEditor(t, workspace, "collatz.gt");
  const [part, view, stack] = [parts(t, page), threadsView(page), page.locator(".debug-call-stack")];
  const dot = page.locator(".editor-instance .codicon-debug-breakpoint-conditional");
  const open = async (name: string): Promise<void> => {
    await command(page, "View: Show Explorer");
    await page.locator(".explorer-folders-view").getByRole("treeitem", { name }).click();
  };

  await part("a trace that is opened with the window starts a session", async () => {
    await variable(page, "n", 180);
    await arrowAt(page, "@index");
  });

  await part("a conditional breakpoint stops, and lanes can be chosen", async () => {
    await command(page, "Go to Line/Column");
    await page.locator(".quick-input-box input").fill(`:${lineOf("call")}`);
    await pick(page, `${lineOf("call")}`);
    await command(page, "Debug: Add Conditional Breakpoint");
    await page.locator(".breakpoint-widget .monaco-editor.focused").waitFor();
    await page.keyboard.insertText("walk.steps >= 7 && blockIdx.x == 1 && threadIdx.x < 32 && value > 20");
    await page.keyboard.press("Enter");
    await dot.waitFor();
    await command(page, "Debug: Continue");
    await variable(page, "i", 65);
    await view.locator('.focused [data-lane="6"]').click();
    await variable(page, "i", 70);
    await typeInConsole(page, "print walk");
    await page.locator(".repl").getByText("$1 = {steps = 7, peak = 88}").waitFor();
    await view.getByLabel("All").check();
    await view.locator('[data-warp="1.6"]').waitFor();
    if (process.env.SCREENSHOT) {
      await page.screenshot({ path: process.env.SCREENSHOT });
    }
  });

  await part("a breakpoint is limited to a lane, and steps follow that lane", async () => {
    await view.getByText("Add to breakpoint").click();
    await pick(page, "Work-item (70,0,0)");
    // Other lanes meet the breakpoint's own condition a round earlier.
    await command(page, "Debug: Continue");
    await variable(page, "value", 52);
    await command(page, "Debug: Step Into");
    await arrowAt(page, "value % 2");
    await page.locator(".editor-instance .monaco-editor.focused").waitFor();
  });

  await part("up and disable in the console reach the editor", async () => {
    await typeInConsole(page, "disable");
    const ticks = page.locator(".debug-breakpoints .breakpoint:has(.line-number) [role=checkbox]");
    await ticks.and(page.locator("[aria-checked=false]")).waitFor();
    await typeInConsole(page, "enable");
    await ticks.and(page.locator("[aria-checked=true]")).waitFor();
    await typeInConsole(page, "up");
    await variable(page, "i", 70);
    await arrowAt(page, "@call");
    await stack.getByText("follow").click();
    await page.locator(".debug-variables").getByLabel("i, value 70", { exact: true }).waitFor({ state: "detached" });
    await command(page, "gtrace: Step Back Out");
    await variable(page, "i", 70);
    await stack.getByText("follow").waitFor({ state: "detached" });
  });

  await part("the Call Stack and GPU Threads choose the same thread", async () => {
    await stack.getByText("Thread 1.2,").click();
    await view.locator('.focused[data-warp="1.2"]').waitFor();
    await stack
      .locator(".thread", { hasText: "Thread 1.3," })
      .getByText(/^paused$/i)
      .waitFor();
  });

  await part("the next session has the breakpoint, in a copy that is shown as before", async () => {
    await stopDebugging(page);
    await open("collatz.gt");
    await variable(page, "i", 70);
    await arrowAt(page, "@call");
    await page.locator(".editor-instance .codicon-debug-breakpoint-conditional").waitFor();
  });

  await part("each row of the disassembly has its own address", async () => {
    await command(page, "Open Disassembly View");
    const rows = page.locator(".disassembly-view .monaco-list-row");
    await rows.filter({ hasText: "follow(value)" }).first().waitFor();
    await page.waitForFunction(() =>
      [...document.querySelectorAll(".disassembly-view .monaco-list-row")].every((row) => {
        const address = /0x[0-9a-f]+/.exec(row.getAttribute("aria-label") ?? "")?.[0];
        return address !== undefined && row.textContent?.includes(`${address} `);
      }),
    );
    await command(page, "View: Close All Editors");
  });

  await part("a second trace takes the place of the first", async () => {
    await open("negative-root.gt");
    await activeTab(page, "numbers.cu").waitFor();
    await arrowAt(page, "float variance");
  });

  await part("a finding is a problem that goes to its position", async () => {
    await command(page, "Problems: Focus on Problems View");
    const problem = page.locator(".markers-panel .monaco-list-row", { hasText: "nan: a 32-bit NaN is made here" });
    await problem.getByText("go to 1.0.31@24").click();
    await arrowAt(page, "@negative-root");
    await view.locator('.focused .selected[data-lane="31"]').waitFor();
  });

  await part("a variable's origin has rows that go to their positions", async () => {
    await command(page, "Run and Debug: Focus on Variables View");
    await page
      .locator(".debug-variables")
      .getByLabel(/^variance, value -/)
      .click({ button: "right" });
    await page.getByRole("menuitem", { name: "Origin of Value" }).hover();
    await page.keyboard.press("Enter");
    await page
      .locator(".customview-tree")
      .getByText(/^-.* at numbers\.cu:25/)
      .click();
    await arrowAt(page, "float variance");
  });

  await part("a trace with no recorded thread shows the host's line and its findings", async () => {
    await open("train.gt");
    await stack.getByText("loss_of").waitFor();
    await page.locator(".markers-panel").getByText("aten::div makes 1 NaN").waitFor();
  });
});
