// Keeps the list of gtrace's debugging sessions, and passes on their adapters' events.

import * as vscode from "vscode";
import type { Destination } from "./requests";

export interface AdapterEvent {
  session: vscode.DebugSession;
  event: string;
  body?: { threadId?: number; reason?: string; breakpoint?: { id?: number; verified: boolean } };
}

const events = new vscode.EventEmitter<AdapterEvent>();
export const onAdapterEvent = events.event;

/** The sessions whose adapters have opened a trace, by id. */
export const sessions = new Map<string, vscode.DebugSession>();

/** Takes a session to where a finding or a row of an origin happened. */
export const GO_TO = "gtrace.goTo";

export function goTo(title: string, session: vscode.DebugSession, destination: Destination): vscode.Command {
  return { title, command: GO_TO, arguments: [session.id, destination] };
}

/** Sends a request whose failure the user need not hear of, since it means only that the session has ended. */
export function notify(session: vscode.DebugSession, request: string, args: object = {}): void {
  session.customRequest(request, args).then(undefined, () => undefined);
}

export function registerSessions(): vscode.Disposable[] {
  return [
    vscode.debug.registerDebugAdapterTrackerFactory("gtrace", {
      createDebugAdapterTracker: (session) => ({
        onDidSendMessage({ event, body }: Partial<AdapterEvent>) {
          if (event === "initialized") {
            sessions.set(session.id, session);
          }
          if (event) {
            events.fire({ session, event, body });
          }
        },
      }),
    }),
    vscode.debug.onDidTerminateDebugSession(({ id }) => sessions.delete(id)),
    vscode.commands.registerCommand(GO_TO, (id: string, destination: Destination) =>
      sessions.get(id)?.customRequest("gtrace/goto", destination),
    ),
  ];
}
