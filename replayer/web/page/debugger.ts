// The debugger for one trace: runs what the user asks for, one thing at a time, and keeps the panes and the URL in step.

import { element } from "../views/dom";
import { type Address, AddressBar, currentAddress } from "./address";
import type { Controls } from "./controls";
import { type Ask, Ended, Engine } from "./engine";
import { COMMANDS } from "./keys";
import { Layout } from "./layout";
import type { Action, Checked, Contents, Opening } from "./protocol";
import { Session } from "./session";
import { Toolbar } from "./toolbar";

type Work = () => Promise<void>;

export class Debugger implements Controls {
  readonly root = element("div", "debugger");
  private readonly closing = new AbortController();
  private readonly toolbar = new Toolbar(this, () => this.cancel());
  private readonly panes = new Layout(this);
  private readonly addressBar = new AddressBar((address) => this.run(() => this.goBack(address)), this.closing.signal);
  private readonly session;
  /** The work that is under way, and then the work that waits. */
  private readonly queue: Work[] = [];
  private hasThreads = false;
  private address: Address | undefined;
  /** Whether the user has asked for anything yet. */
  private isUntouched = true;

  /** `fail` hears why the trace cannot be shown. A trace that the user dropped has no `opening`. */
  constructor(
    private readonly contents: Contents,
    opening: Opening | undefined,
    private readonly fail: (message: string) => void,
  ) {
    this.session = new Session(contents, (share) => this.toolbar.showProgress(share));
    this.root.append(this.toolbar.root, this.panes.root);
    window.addEventListener("keydown", (event) => this.press(event), { signal: this.closing.signal });
    if (opening) {
      this.panes.findings.show(opening.checked);
    }
    this.run(() => this.start(opening).catch((error: Error) => this.giveUp(error)));
  }

  close(): void {
    this.closing.abort();
    this.session.end("The trace was closed.");
  }

  act(action: Action): void {
    this.isUntouched = false;
    this.run(async () => {
      // The worker answers in order, and so goes on to the panes' questions while the prompt is drawn.
      await Promise.all([this.perform(action), this.refresh()]);
      if (this.address) {
        this.addressBar.push(this.address);
      }
    });
  }

  command(line: string): void {
    this.act({ kind: "command", line });
  }

  query(work: (ask: Ask) => Promise<void>): void {
    this.run(() => work(this.session.ask));
  }

  showOrigin(expression: string): void {
    this.panes.answers.select("Origin");
    this.panes.origin.follow(expression);
  }

  showHeatMap(expression: string): void {
    this.panes.heatMap.choose(expression);
    this.panes.answers.select("Heat map");
  }

  showLaunch(launch: number): void {
    if (this.hasThreads) {
      return this.command(`info launch ${launch}`);
    }
    this.isUntouched = false;
    this.run(async () => {
      await this.goTo({ launch });
      this.addressBar.push({ launch });
    });
  }

  /** Takes an action, shows it at the prompt, and tells whether it succeeded. */
  private async perform(action: Action): Promise<boolean> {
    const acted = this.session.act(action);
    if ("line" in action) {
      this.panes.prompt.echo(action.line);
    }
    const outcome = await acted;
    this.panes.prompt.showOutcome(outcome);
    return outcome.error === null;
  }

  private async start(opening: Opening | undefined): Promise<void> {
    await this.session.open();
    const summary = await this.session.ask("summary", {});
    this.hasThreads = summary.hasThreads;
    document.title = `${summary.command} - gtrace`;
    this.toolbar.showSummary(summary);
    this.panes.code.offerFiles(summary.files);
    this.panes.prompt.print(summary.banner, "echo");
    if (!this.hasThreads) {
      this.panes.arrangeForLaunches();
    }
    const address = currentAddress();
    if (address && (await this.goTo(address))) {
      this.isUntouched = false;
    } else {
      await this.goToOpening(opening);
    }
    await this.settle();
    if (!opening) {
      void this.check();
    }
  }

  /** Goes to the position that was asked for, or else to the first finding, or else to the start. */
  private async goToOpening(opening: Opening | undefined): Promise<void> {
    const finding = opening?.checked.findings[0];
    const position = opening?.position ?? finding?.witnesses[0]?.position;
    if (!this.hasThreads) {
      await this.describeLaunch(finding?.launch ?? undefined);
    } else if (position === undefined) {
      await this.perform({ kind: "command", line: "start" });
      if (finding?.launch) {
        await this.perform({ kind: "command", line: `info launch ${finding.launch}` });
      }
    } else {
      await this.perform({ kind: "visit", position });
    }
  }

  /** Checks a dropped trace in a worker of its own, and goes to the first finding unless the user has begun. */
  private async check(): Promise<void> {
    const showProgress = this.panes.findings.showChecking(() => engine.end("You stopped the check."));
    const engine = new Engine(showProgress);
    this.closing.signal.addEventListener("abort", () => engine.end("The trace was closed."));
    try {
      await engine.open(this.contents);
      this.showChecked(await engine.ask("check", {}));
    } catch (error) {
      this.panes.findings.showUnchecked((error as Error).message, () => void this.check());
    }
    engine.end("The check is over.");
  }

  private showChecked(checked: Checked): void {
    if (this.isUntouched && checked.findings.length > 0) {
      this.run(() => this.goToOpening({ position: null, checked }).then(() => this.settle()));
    }
    this.panes.findings.show(checked);
  }

  /** Goes to an address, and tells whether the trace has it. */
  private async goTo(address: Address): Promise<boolean> {
    if ("launch" in address) {
      return !this.hasThreads && this.describeLaunch(address.launch);
    }
    return this.perform({ kind: "visit", ...address });
  }

  private async goBack(address: Address): Promise<void> {
    this.isUntouched = false;
    await this.goTo(address);
    await this.refresh();
  }

  /** Shows a launch, or by default the one that went wrong. It tells whether the trace has the launch. */
  private async describeLaunch(launch: number | undefined): Promise<boolean> {
    const { text, error } = await this.session.act({ kind: "command", line: `info launch ${launch ?? ""}` });
    this.panes.launch.textContent = error ?? text;
    if (launch !== undefined && error === null) {
      this.address = { launch };
      this.panes.launches.showCurrent(launch);
    }
    return error === null;
  }

  private async refresh(): Promise<void> {
    if (this.hasThreads) {
      await Promise.all([this.showState(), this.panes.followThreads(this.session.ask)]);
    }
  }

  private async showState(): Promise<void> {
    const state = await this.session.ask("state", {});
    this.address = { position: state.position, frame: state.frame };
    await this.panes.show(this.session.ask, state);
    this.toolbar.showPosition(state.position);
  }

  /** Shows a place that the user did not choose, and so adds nothing to the history. */
  private async settle(): Promise<void> {
    await this.refresh();
    if (this.address) {
      this.addressBar.replace(this.address);
    }
  }

  private run(work: Work): void {
    if (this.queue.push(work) === 1) {
      void this.drain();
    }
  }

  private async drain(): Promise<void> {
    this.root.ariaBusy = "true";
    this.toolbar.showBusy();
    for (; this.queue[0] && !this.closing.signal.aborted; this.queue.shift()) {
      try {
        await this.queue[0]();
      } catch (error) {
        this.panes.prompt.print((error as Error).message, "error");
        if (error instanceof Ended && !this.closing.signal.aborted) {
          await this.recover().catch((again: Error) => this.giveUp(again));
        }
      }
    }
    this.toolbar.showIdle();
    this.root.ariaBusy = "false";
  }

  /** Stops the work that is under way, and drops the work that waits. */
  private cancel(): void {
    this.queue.splice(1);
    this.session.end("Interrupted.");
  }

  /** Replaces a worker that has ended. If that is cancelled or fails too, only the position is kept. */
  private async recover(): Promise<void> {
    try {
      await this.session.restore();
      // What was interrupted may be a block, whose first lines the session has now taken again.
      this.panes.prompt.showOutcome(await this.session.act({ kind: "command", line: "# Interrupted" }));
      await this.refresh();
    } catch {
      this.closing.signal.throwIfAborted();
      this.panes.prompt.print("The session starts afresh here, without its breakpoints and settings.", "error");
      await this.session.reopen();
      if (this.address) {
        await this.goTo(this.address);
      }
      await this.refresh();
    }
  }

  private giveUp({ message }: Error): void {
    if (!this.closing.signal.aborted) {
      this.fail(message);
    }
  }

  private press(event: KeyboardEvent): void {
    const target = event.target as HTMLElement;
    const isBusy = this.queue.length > 0;
    const isTyping = target.matches("input:not([type=checkbox]), select");
    const hasModifier = (event.ctrlKey || event.altKey || event.metaKey) && !event.getModifierState("AltGraph");
    if (event.defaultPrevented || hasModifier || this.toolbar.help.open) {
      return;
    }
    if (event.key === "Escape") {
      return isBusy ? this.cancel() : target.blur();
    }
    const action = isTyping ? undefined : this.actionOf(event.key);
    if (action) {
      event.preventDefault();
      // A key that is held down does not run ahead of the engine.
      if (!(event.repeat && isBusy)) {
        action();
      }
    }
  }

  private actionOf(key: string): (() => void) | undefined {
    const { code, picture, prompt } = this.panes;
    const always: Record<string, () => void> = {
      ":": () => prompt.takeKeyboard(),
      "?": () => this.toolbar.help.showModal(),
    };
    const withThreads: Record<string, () => void> = {
      ArrowLeft: () => this.act({ kind: "nextLane", backward: true }),
      ArrowRight: () => this.act({ kind: "nextLane", backward: false }),
      "[": () => this.act({ kind: "nextWarp", backward: true }),
      "]": () => this.act({ kind: "nextWarp", backward: false }),
      a: () => code.toggleAssembly(),
      b: () => code.toggleBreakpoint(),
      o: () => this.showOrigin(""),
      "+": () => picture.zoom(0.5),
      "=": () => picture.zoom(0.5),
      "-": () => picture.zoom(2),
    };
    const line = COMMANDS[key];
    const command = line === undefined ? undefined : () => this.command(line);
    return always[key] ?? (this.hasThreads ? (withThreads[key] ?? command) : undefined);
  }
}
