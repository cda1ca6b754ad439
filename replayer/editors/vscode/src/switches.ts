// Unticks the breakpoints that `disable` in the Debug Console switches off, and ticks them again for `enable`.

import * as vscode from "vscode";
import { onAdapterEvent } from "./sessions";

/** The editor cannot change a breakpoint, so it gets a copy in its place. */
function replace(old: vscode.Breakpoint, enabled: boolean): vscode.Breakpoint | undefined {
  const rest = [enabled, old.condition, old.hitCondition, old.logMessage] as const;
  const copy =
    old instanceof vscode.SourceBreakpoint
      ? new vscode.SourceBreakpoint(old.location, ...rest)
      : old instanceof vscode.FunctionBreakpoint
        ? new vscode.FunctionBreakpoint(old.functionName, ...rest)
        : undefined;
  if (copy) {
    vscode.debug.removeBreakpoints([old]);
    vscode.debug.addBreakpoints([copy]);
  }
  return copy;
}

async function known(session: vscode.DebugSession, id: number): Promise<vscode.Breakpoint | undefined> {
  for (const breakpoint of vscode.debug.breakpoints) {
    const sent = (await session.getDebugProtocolBreakpoint(breakpoint)) as { id?: number } | undefined;
    if (sent?.id === id) {
      return breakpoint;
    }
  }
  return undefined;
}

export function registerSwitches(): vscode.Disposable[] {
  // The editor does not send an unticked breakpoint to the adapter, and so does not know its id.
  const unticked = new WeakMap<vscode.DebugSession, Map<number, vscode.Breakpoint | undefined>>();
  const follow = async (session: vscode.DebugSession, id: number, enabled: boolean): Promise<void> => {
    const copies = unticked.get(session) ?? new Map<number, vscode.Breakpoint | undefined>();
    unticked.set(session, copies);
    const breakpoint = enabled ? copies.get(id) : await known(session, id);
    copies.delete(id);
    const copy = breakpoint && replace(breakpoint, enabled);
    if (!enabled) {
      copies.set(id, copy);
    }
  };
  // One switch ends before the next starts. One fails only if its session has ended.
  let queue = Promise.resolve();
  return [
    onAdapterEvent(({ session, event, body }) => {
      const { id, verified = false } = body?.breakpoint ?? {};
      if (event === "breakpoint" && body?.reason === "changed" && id !== undefined) {
        queue = queue.then(() => follow(session, id, verified)).catch(() => undefined);
      }
    }),
  ];
}
