// The threads view of the page and of the VS Code extension: pages of warps, each with a strip of its lanes.

import { button, element, Rows, withAttributes } from "./dom";
import type { Focus, Page, Query, Warp } from "./warps";
import "./threads.css";

export interface Settings {
  filter: string;
  group: string;
  all: boolean;
}

/** What the view asks of the front end that holds it. */
export interface ThreadsHost {
  /** The host answers with `show`. */
  query(query: Query): void;
  focus(warp: string, lane?: number): void;
  /** Limits a breakpoint to the selected lane. Without this, the view has no button for it. */
  addCondition?(): void;
  remember?(settings: Settings): void;
}

const PAGE_ROWS = 64;
const LEGEND = ["active", "inactive", "hit", "ended", "selected"];
const GROUPINGS = { none: "No groups", workGroup: "By work-group", location: "By location" };
const MOVES: Record<string, { warps: number; lanes: number }> = {
  ArrowLeft: { warps: 0, lanes: -1 },
  ArrowRight: { warps: 0, lanes: 1 },
  ArrowUp: { warps: -1, lanes: 0 },
  ArrowDown: { warps: 1, lanes: 0 },
};

/** All that a warp's row shows. Only the focused warp has a selected lane. */
interface WarpRow {
  warp: Warp;
  selectedLane: number | undefined;
  simdWidth: number;
}

function rowOf(warp: Warp, focus: Focus): WarpRow {
  return { warp, selectedLane: warp.id === focus.warp ? focus.lane : undefined, simdWidth: focus.simdWidth };
}

function strip({ warp, selectedLane, simdWidth }: WarpRow): HTMLElement {
  const lanes = warp.lanes.map((state, lane) => {
    const cell = element("i", `lane ${state}`);
    cell.classList.toggle("selected", lane === selectedLane);
    return withAttributes(cell, { title: `Lane ${lane}: ${state}`, "data-lane": String(lane) });
  });
  const made = element("span", "strip", ...lanes);
  made.style.setProperty("--width", String(Math.max(simdWidth, lanes.length)));
  return made;
}

function row(shown: WarpRow): HTMLElement {
  const { warp, selectedLane } = shown;
  const location = element("span", "location", warp.location, " ", element("span", "function", warp.function));
  location.title = location.textContent;
  const group = element("span", "group", warp.workGroup ?? "");
  const made = element("div", "warp", element("b", "id", warp.id), group, location);
  if (warp.workGroup !== undefined) {
    made.append(strip(shown));
  }
  made.dataset.warp = warp.id;
  made.classList.toggle("focused", selectedLane !== undefined);
  return made;
}

function facts(focus: Focus): HTMLElement[] {
  const hasLanes = focus.workGroup !== undefined;
  const triple = (axes?: string[]): string | undefined => axes && `(${axes.join(",")})`;
  const all = {
    "Global id": triple(focus.globalId),
    "Local id": triple(focus.localId),
    "Work-group": focus.workGroup,
    "SIMD width": hasLanes && String(focus.simdWidth),
    "Active mask": hasLanes && focus.activeMask,
    "Hit mask": hasLanes && focus.hitMask,
    Position: focus.position,
    Device: focus.device,
  };
  const fact = (name: string, value: string): HTMLElement =>
    withAttributes(element("div", "", element("dt", "", name), element("dd", "", value)), { title: value });
  return Object.entries(all).flatMap(([name, value]) => (value ? [fact(name, value)] : []));
}

export class ThreadsView {
  readonly root = element("div", "threads empty");
  private readonly filter = withAttributes(element("input", ""), {
    id: "filter",
    type: "search",
    "aria-label": "Filter",
    placeholder: "Filter",
    title:
      "A thread (1.3 or 1.3:5, to which Enter goes), a work-group ((2,0,0)), " +
      "part of a function or of FILE:LINE, hit or diverged",
  });
  private readonly group = withAttributes(element("select", ""), { "aria-label": "Group by" });
  private readonly all = withAttributes(element("input", ""), { type: "checkbox" });
  private readonly note = withAttributes(element("p", ""), { id: "note", role: "status" });
  private readonly list = withAttributes(element("div", ""), {
    id: "warps",
    tabindex: "0",
    role: "group",
    "aria-label": "Warps. The arrow keys change lane and warp.",
  });
  private readonly rows = new Rows(this.list);
  private readonly previous = button("", () => this.turnBack(), "Previous");
  private readonly next = button("", () => this.turnOn(), "Next");
  private readonly range = element("span", "");
  private readonly pages = element("nav", "", this.previous, this.range, this.next);
  private readonly legend = withAttributes(element("ul", ""), { id: "legend" });
  private readonly thread = withAttributes(element("b", ""), { id: "thread" });
  private readonly condition = button("", () => this.host.addCondition?.(), "Add to breakpoint…");
  private readonly details = withAttributes(element("dl", ""), { id: "details" });

  private shown: Page | undefined;
  /** The lane that the arrow keys last asked for, until a page shows it. The next key goes on from there. */
  private wanted: { warp: string; lane: number } | undefined;
  /** The starts of the pages that Next has left, for Previous. */
  private earlier: number[] = [];
  private readonly collapsed = new Set<string>();

  constructor(
    private readonly host: ThreadsHost,
    settings: Settings = { filter: "", group: "none", all: false },
  ) {
    this.group.append(...Object.entries(GROUPINGS).map(([value, label]) => new Option(label, value)));
    this.legend.append(...LEGEND.map((state) => element("li", "", element("i", `lane ${state}`), state)));
    this.condition.title = "Add a condition for the selected lane to a breakpoint";
    const all = element("label", "", this.all, "All");
    all.title = "Also list the warps of this launch that have finished or not started";
    const footer = element("footer", "", this.legend, element("div", "selection", this.thread, this.condition));
    footer.append(this.details);
    this.root.append(element("header", "", this.filter, this.group, all), this.note, this.list, this.pages, footer);
    [this.filter.value, this.group.value, this.all.checked] = [settings.filter, settings.group, settings.all];

    this.list.addEventListener("click", (event) => this.click(event.target as HTMLElement));
    this.list.addEventListener("keydown", (event) => this.press(event));
    this.filter.addEventListener("input", () => this.ask());
    this.filter.addEventListener("keydown", ({ key }) => key === "Enter" && this.focusFiltered());
    this.all.addEventListener("change", () => this.ask());
    this.group.addEventListener("change", () => {
      this.remember();
      this.draw();
    });
  }

  /** Asks the host for the page that starts at a place in the list, or by default for the focused warp's page. */
  ask(start?: number): void {
    this.earlier = this.earlier.filter((left) => start !== undefined && left < start);
    this.remember();
    this.host.query({ all: this.all.checked, filter: this.filter.value, start });
  }

  show(page: Page): void {
    const { warp, lane } = page.focus;
    const isUnmoved = this.shown?.focus.warp === warp && this.shown.focus.lane === lane;
    if (isUnmoved || (this.wanted?.warp === warp && this.wanted.lane === lane)) {
      this.wanted = undefined;
    }
    this.shown = page;
    this.root.classList.remove("empty");
    this.draw();
  }

  /** Shows a sentence in place of the warps. */
  showNote(text: string): void {
    this.shown = this.wanted = undefined;
    this.root.classList.add("empty");
    this.note.textContent = text;
  }

  takeKeyboard(): void {
    this.list.focus();
  }

  private remember(): void {
    this.host.remember?.({ filter: this.filter.value, group: this.group.value, all: this.all.checked });
  }

  private turnOn(): void {
    this.earlier.push(this.shown?.start ?? 0);
    this.ask(this.shown?.end);
  }

  private turnBack(): void {
    const start = this.shown?.start ?? 0;
    this.ask(this.earlier.filter((left) => left < start).pop() ?? Math.max(start - PAGE_ROWS, 0));
  }

  private focusFiltered(): void {
    const [, warp, lane] = /^\s*(\d+\.\d+)(?::(\d+))?\s*$/.exec(this.filter.value) ?? [];
    this.choose(warp, lane);
  }

  private click(target: HTMLElement): void {
    this.choose(target.closest<HTMLElement>(".warp")?.dataset.warp, target.dataset.lane);
  }

  private choose(warp: string | undefined, lane: string | undefined): void {
    if (warp !== undefined) {
      this.wanted = undefined;
      this.host.focus(warp, lane === undefined ? undefined : Number(lane));
    }
  }

  private press(event: KeyboardEvent): void {
    const move = MOVES[event.key];
    if (!this.shown || !move || event.altKey) {
      return;
    }
    event.preventDefault();
    const { warps, focus } = this.shown;
    const from = this.wanted ?? focus;
    const warp = warps[warps.findIndex(({ id }) => id === from.warp) + move.warps];
    const lane = Math.min(from.lane + move.lanes, (warp?.lanes.length ?? 0) - 1);
    if (warp && lane >= 0 && (warp.id !== from.warp || lane !== from.lane)) {
      this.wanted = { warp: warp.id, lane };
      this.host.focus(warp.id, lane);
    }
  }

  private groups({ warps, focus }: Page): HTMLElement[] {
    const members = new Map<string, Warp[]>();
    for (const warp of warps) {
      const name = this.group.value === "location" ? warp.location : `Work-group ${warp.workGroup ?? "none"}`;
      members.set(name, [...(members.get(name) ?? []), warp]);
    }
    return [...members].map(([name, warps]) => {
      const summary = element("summary", "", name, element("span", "count", String(warps.length)));
      const made = element("details", "", summary, ...warps.map((warp) => row(rowOf(warp, focus))));
      made.open = !this.collapsed.has(name);
      made.addEventListener("toggle", () => (made.open ? this.collapsed.delete(name) : this.collapsed.add(name)));
      return made;
    });
  }

  private draw(): void {
    if (!this.shown) {
      return;
    }
    const { warps, start, end, total, focus } = this.shown;
    const hadKeyboard = this.list.contains(document.activeElement);
    if (this.group.value === "none") {
      const shown = warps.map((warp) => rowOf(warp, focus));
      this.rows.show(shown, row);
    } else {
      this.list.replaceChildren(...this.groups(this.shown));
    }
    if (hadKeyboard && !this.list.contains(document.activeElement)) {
      this.takeKeyboard();
    }
    const isWhole = end - start === total;
    this.note.textContent = warps.length > 0 ? "" : `No warp ${isWhole ? "" : "of these "}passes the filter.`;
    this.pages.hidden = isWhole;
    this.range.textContent = `${start + 1}–${end} of ${total}`;
    this.previous.disabled = start === 0;
    this.next.disabled = end === total;

    const hasLanes = focus.workGroup !== undefined;
    this.details.replaceChildren(...facts(focus));
    this.thread.textContent = `Thread ${focus.warp}${hasLanes ? `:${focus.lane}` : ""}`;
    this.legend.hidden = !hasLanes;
    this.condition.hidden = !hasLanes || !this.host.addCondition;
    this.list.querySelector(".focused")?.scrollIntoView({ block: "nearest" });
  }
}
