// The pane of locals: a row for each variable and a column for each lane, with what the last move changed marked.

import { button, element, Rows, withAttributes } from "../../views/dom";
import type { Controls } from "../controls";
import { hint, keepingKeyboard, pane } from "../parts";
import type { State, Variable } from "../protocol";

/** A value that every lane shares is written once if it has more characters than this. */
const SHORT = 5;
/** A cell cuts off a value with more characters than this. */
const LONG = 18;

type Cell = Variable["cells"][number];
/** What a row needs to know of the warp. */
type Lanes = Pick<State, "lane" | "lanes" | "active"> & { isGpu: boolean };

function cellOf(cell: Cell | undefined, ...after: Node[]): HTMLTableCellElement {
  const text = cell?.text ?? "";
  const made = element("td", "", element("span", text.length > LONG ? "long" : "", text, ...after));
  made.title = text;
  made.classList.toggle("changed", cell?.changed === true);
  made.classList.toggle("missing", cell?.missing === true);
  return made;
}

function inLane(made: HTMLElement, lane: number, state: Lanes): HTMLElement {
  made.dataset.lane = String(lane);
  made.classList.toggle("focused", lane === state.lane);
  made.classList.toggle("inactive", !state.active.includes(lane));
  return made;
}

function valueCells({ cells, large, common }: Variable, state: Lanes): HTMLElement[] {
  const first = cells[0]?.text ?? "";
  const isShared = first.length > SHORT && cells.every(({ text }) => text === first);
  const isSeenByAll = cells.length === state.lanes.length;
  if (state.isGpu && !large && !common && !(isShared && isSeenByAll)) {
    const byLane = new Map(cells.map((cell) => [cell.lane, cell]));
    return state.lanes.map((lane) => inLane(cellOf(byLane.get(lane)), lane, state));
  }
  const whose = element("i", "", large ? ` in lane ${state.lane}` : " in each lane");
  const own = cells.find(({ lane }) => lane === state.lane);
  const made = !state.isGpu || common ? cellOf(own) : cellOf(own, whose);
  made.colSpan = state.lanes.length;
  made.classList.add("wide");
  return [made];
}

function headRow(state: Lanes): HTMLElement {
  const numbers = state.lanes.map((lane) => inLane(element("th", "", String(lane)), lane, state));
  return element("tr", "", element("th", "", "lane"), ...numbers);
}

export class LocalsPane {
  private readonly table = element("table", "");
  private readonly head = new Rows(this.table.createTHead());
  private readonly rows = new Rows(this.table.createTBody());
  private readonly none = hint("No variables here.");
  private readonly body = withAttributes(element("div", "scroller", this.table, this.none), { tabindex: "0" });
  private readonly thread = element("span", "where");
  readonly root = pane("locals", "Locals", [element("h2", "", "Locals"), this.thread], this.body);
  private warp = "";

  constructor(private readonly controls: Controls) {
    this.body.addEventListener("click", ({ target }) => {
      const lane = (target as HTMLElement).closest<HTMLElement>("[data-lane]")?.dataset.lane;
      if (lane !== undefined) {
        controls.command(`thread ${this.warp}:${lane}`);
      }
    });
  }

  show(state: State): void {
    this.warp = state.thread.replace(/:.*/, "");
    const coordinates = state.coordinates === null ? "" : `  ${state.coordinates}`;
    this.thread.replaceChildren(element("b", "", `thread ${state.thread}`), coordinates);
    const lanes = { lane: state.lane, lanes: state.lanes, active: state.active, isGpu: state.coordinates !== null };
    const hasLanes = lanes.isGpu && state.locals.some(({ common }) => !common);
    this.head.show(hasLanes ? [lanes] : [], headRow);
    const rows = state.locals.map((variable, index) => ({ index, variable, lanes }));
    keepingKeyboard(this.body, () =>
      this.rows.show(rows, ({ variable }) =>
        element("tr", "", this.nameCell(variable), ...valueCells(variable, lanes)),
      ),
    );
    this.none.hidden = rows.length > 0;
    this.body.querySelector("th.focused")?.scrollIntoView({ block: "nearest", inline: "nearest" });
  }

  private nameCell({ name, common, large }: Variable): HTMLElement {
    // A tile has no one origin. Each square of its heat map has.
    const isTile = common && large;
    const origin = button(
      "name",
      () => (isTile ? this.controls.showHeatMap(name) : this.controls.showOrigin(name)),
      name,
    );
    const heatMap = button("swatch", () => this.controls.showHeatMap(name));
    withAttributes(origin, { title: `${isTile ? "Heat map" : "Origin"} of ${name}` });
    withAttributes(heatMap, { title: `Heat map of ${name}`, "aria-label": `Heat map of ${name}` });
    return withAttributes(element("th", "", element("div", "", origin, heatMap)), { scope: "row" });
  }
}
