// The panes of the debugger, where each of them goes, and what each shows of a session.

import { element, withAttributes } from "../views/dom";
import { ThreadsView } from "../views/threads";
import type { Query } from "../views/warps";
import type { Controls } from "./controls";
import type { Ask } from "./engine";
import { BreakpointsPane } from "./panes/breakpoints";
import { CodePane } from "./panes/code";
import { FindingsPane } from "./panes/findings";
import { HeatMapPane } from "./panes/heat-map";
import { LaunchesPane } from "./panes/launches";
import { LocalsPane } from "./panes/locals";
import { OriginPane } from "./panes/origin";
import { PicturePane } from "./panes/picture";
import { PromptPane } from "./panes/prompt";
import { StackPane } from "./panes/stack";
import { hint, pane } from "./parts";
import type { State } from "./protocol";
import { Tabs } from "./tabs";

export class Layout {
  readonly root = element("main", "panes");
  readonly code;
  readonly picture;
  readonly findings;
  readonly origin;
  readonly heatMap;
  readonly launches;
  readonly prompt;
  readonly answers;
  /** What `info launch` prints, in place of the code in a trace with no recorded thread. */
  readonly launch = withAttributes(element("pre", "scroller"), { tabindex: "0" });
  private readonly locals;
  private readonly stack;
  private readonly breakpoints;
  private readonly threads;
  private readonly lists;
  private threadsQuery: Query = { all: false, filter: "" };

  constructor(controls: Controls) {
    this.code = new CodePane(controls);
    this.picture = new PicturePane(controls);
    this.locals = new LocalsPane(controls);
    this.findings = new FindingsPane(controls);
    this.origin = new OriginPane(controls);
    this.heatMap = new HeatMapPane(controls);
    this.launches = new LaunchesPane(controls);
    this.stack = new StackPane(controls);
    this.breakpoints = new BreakpointsPane(controls);
    this.prompt = new PromptPane(controls);
    this.threads = new ThreadsView({
      query: (query) => {
        this.threadsQuery = query;
        controls.query((ask) => this.showThreads(ask));
      },
      focus: (warp, lane) => controls.command(`thread ${warp}${lane === undefined ? "" : `:${lane}`}`),
    });
    const answers = {
      Findings: this.findings.root,
      Origin: this.origin.root,
      "Heat map": this.heatMap.root,
      Launches: this.launches.root,
    };
    this.answers = new Tabs(answers, (name) => {
      if (name === "Launches") {
        this.launches.load();
      } else if (name === "Heat map") {
        controls.query((ask) => this.heatMap.show(ask));
      }
    });
    const lists = { Threads: this.threads.root, Stack: this.stack.root, Breakpoints: this.breakpoints.root };
    this.lists = new Tabs(lists, (name) => name === "Threads" && this.threads.ask());
    const left = element("div", "left", this.code.root, this.picture.root, this.locals.root, this.prompt.root);
    const right = element(
      "div",
      "right",
      pane("answers", "Answers", [this.answers.row], ...this.answers.panels),
      pane("lists", "Threads, stack and breakpoints", [this.lists.row], ...this.lists.panels),
    );
    this.root.append(left, right);
  }

  /** Leaves out the panes that need a thread, and gives the list of launches a place of its own. */
  arrangeForLaunches(): void {
    const why = hint("No instruction is in this trace. To step through a launch, record it with --launch N.");
    const launch = pane("launch", "Launch", [element("h2", "", "Launch")], this.launch, why);
    const findings = pane("answers", "Findings", [element("h2", "", "Findings")], this.findings.root);
    const launches = pane("lists", "Launches", [element("h2", "", "Launches")], this.launches.root);
    const right = element("div", "right", findings, launches);
    this.root.replaceChildren(element("div", "left", launch, this.prompt.root), right);
    this.launches.load();
  }

  /** Brings the panes that show up to date, but for the threads. */
  async show(ask: Ask, state: State): Promise<void> {
    this.picture.root.hidden = state.coordinates === null;
    // The worker answers these while the other panes are drawn.
    const asked = Promise.all([
      this.code.show(ask, state),
      !this.picture.root.hidden && this.picture.show(ask, state.lane),
      this.answers.selected === "Heat map" && this.heatMap.show(ask),
    ]);
    this.locals.show(state);
    this.stack.show(state);
    this.breakpoints.show(state.breakpoints);
    this.origin.showPosition(state.position);
    this.launches.showCurrent(state.launch);
    this.heatMap.offerTensors(state.tensors);
    await asked;
  }

  /** Shows the page of threads that has the focused warp. */
  async followThreads(ask: Ask): Promise<void> {
    this.threadsQuery = { ...this.threadsQuery, start: undefined };
    if (this.lists.selected === "Threads") {
      await this.showThreads(ask);
    }
  }

  private async showThreads(ask: Ask): Promise<void> {
    this.threads.show(await ask("threads", { query: this.threadsQuery }));
  }
}
