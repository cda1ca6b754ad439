// The extension's entry: it registers the debugger, the opener of traces, the views and the commands.

import * as vscode from "vscode";
import { addLaneCondition } from "./breakpoints";
import { registerFindings } from "./findings";
import { adapters, configurations } from "./launch";
import { registerOpener } from "./opener";
import { registerOrigin } from "./origin";
import { registerSessions } from "./sessions";
import { registerSources } from "./sources";
import { registerCallStack } from "./stack";
import { registerSwitches } from "./switches";
import { activeSession, registerThreadsView } from "./threads";

/** A command that sends the request of its name for the thread in view. */
function motion(name: string): vscode.Disposable {
  return vscode.commands.registerCommand(`gtrace.${name}`, () =>
    activeSession()?.customRequest(`gtrace/${name}`, { threadId: vscode.debug.activeStackItem?.threadId }),
  );
}

export function activate(context: vscode.ExtensionContext): void {
  context.subscriptions.push(
    vscode.debug.registerDebugConfigurationProvider("gtrace", configurations),
    vscode.debug.registerDebugAdapterDescriptorFactory("gtrace", adapters),
    vscode.commands.registerCommand("gtrace.addLaneCondition", addLaneCondition),
    motion("stepBackIn"),
    motion("stepBackOut"),
    ...registerSessions(),
    ...registerSources(),
    ...registerCallStack(),
    ...registerSwitches(),
    ...registerFindings(),
    ...registerOrigin(),
    ...registerThreadsView(context.extensionUri),
    ...registerOpener(),
  );
}
