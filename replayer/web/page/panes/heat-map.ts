// A heat map of a tile, of an array, of a tensor, or of a value in each lane. It follows the session as that moves.

import { button, element, withAttributes } from "../../views/dom";
import type { Controls } from "../controls";
import type { Ask } from "../engine";
import { hint, redraw, refusal, textBox } from "../parts";
import type { HeatCell, HeatMap } from "../protocol";

/** A grid with no more columns than this has room for its numbers. */
const LABELLED_COLUMNS = 8;
/** A grid with more columns than this has no room for gaps between them. */
const SPACED_COLUMNS = 64;
/** Stops of the viridis scale, from the least value to the greatest. */
const SCALE = ["#440154", "#3b528b", "#21918c", "#5ec962", "#fde725"];

/** The number that a value's text starts with. It is undefined if the trace does not know the value. */
function numberOf(text: string): number | undefined {
  const word = text.replace(/^\(.*?\) /, "").split(/[ (]/)[0] ?? "";
  if (/^-?(nan|inf)$/.test(word)) {
    return word.endsWith("nan") ? NaN : Infinity;
  }
  const number = { true: 1, false: 0 }[word] ?? Number(word);
  return word === "" || Number.isNaN(number) ? undefined : number;
}

function paint(made: HTMLElement, share: number): void {
  const place = share * (SCALE.length - 1);
  const stop = Math.min(Math.floor(place), SCALE.length - 2);
  made.style.background = `color-mix(in srgb, ${SCALE[stop]}, ${SCALE[stop + 1]} ${100 * (place - stop)}%)`;
  made.classList.toggle("bright", share > 0.6);
}

export class HeatMapPane {
  private readonly box = textBox("Heat map of", "A tile, an array, *pointer@count, or a value in each lane", (text) =>
    this.choose(text),
  );
  private readonly tensors = element("div", "chips");
  private readonly body = element("div", "scroller", hint("Click the small square beside a variable's name."));
  private readonly go = button("plain", () => this.choose(this.box.value), "Draw");
  readonly root = element("div", "column heat", element("div", "asking", this.box, this.go), this.tensors, this.body);
  private expression = "";
  /** The index of the cell that the pointer or the keyboard is on. */
  private cursor = 0;
  /** The map that shows, as text. A large one is slow to draw again. */
  private drawn = "";

  constructor(private readonly controls: Controls) {}

  choose(expression: string): void {
    this.box.value = expression;
    this.controls.query((ask) => {
      [this.expression, this.cursor, this.drawn] = [expression.trim(), 0, ""];
      return this.show(ask);
    });
  }

  offerTensors(names: string[]): void {
    const chips = names.map((name) => button("plain", () => this.choose(name), name));
    redraw(this.tensors, chips);
  }

  async show(ask: Ask): Promise<void> {
    const { expression } = this;
    if (expression === "") {
      return;
    }
    const hadKeyboard = this.body.contains(document.activeElement);
    try {
      const [map, drawn] = [await ask("heatMap", { expression }), this.drawn];
      this.drawn = JSON.stringify([expression, map]);
      if (this.drawn !== drawn) {
        this.body.replaceChildren(...this.draw(map));
      }
    } catch (error) {
      // If the user cancelled this, `refusal` throws, and the next move must not start it again.
      this.expression = this.drawn = "";
      this.body.replaceChildren();
      this.body.append(refusal(error));
      this.expression = expression;
    }
    if (hadKeyboard) {
      this.body.querySelector<HTMLElement>(".grid")?.focus();
    }
  }

  private draw({ title, partial, rows }: HeatMap): HTMLElement[] {
    const [cells, width] = [rows.flat(), rows[0]?.length ?? 1];
    const numbers = cells.map(({ text }) => numberOf(text));
    const finite = numbers.filter((number): number is number => Number.isFinite(number));
    const [least, most] = [Math.min(...finite), Math.max(...finite)];
    const squares = cells.map(({ text }, index) => {
      const number = numbers[index];
      const made = element("i", "", width <= LABELLED_COLUMNS && number !== undefined ? text : "");
      if (number === undefined) {
        made.className = "unknown";
      } else if (Number.isFinite(number)) {
        paint(made, most > least ? (number / 2 - least / 2) / (most / 2 - least / 2) : 0.5);
      } else {
        made.className = Number.isNaN(number) ? "nan" : "infinite";
      }
      return made;
    });

    const textOf = (number: number): string => cells[numbers.indexOf(number)]?.text ?? "";
    const legend = element("p", "legend");
    if (finite.length > 0) {
      const ramp = element("i", "ramp");
      ramp.style.background = `linear-gradient(to right, ${SCALE.join()})`;
      legend.append(element("span", "", textOf(least), ramp, textOf(most)));
    }
    for (const [kind, name] of Object.entries({ nan: "NaN", infinite: "infinite", unknown: "no value" })) {
      const count = squares.filter(({ className }) => className === kind).length;
      legend.append(count > 0 ? element("span", "", element("i", kind), `${count} ${name}`) : "");
    }
    const readout = withAttributes(element("p", "readout"), { role: "status" });
    const caption = hint(partial ? `${title}, of which these are the first elements` : title);
    return [caption, legend, readout, this.grid(cells, squares, width, readout)];
  }

  private grid(cells: HeatCell[], squares: HTMLElement[], width: number, readout: HTMLElement): HTMLElement {
    const grid = withAttributes(element("div", "grid", ...squares), {
      tabindex: "0",
      role: "group",
      "aria-label": "Elements. The arrow keys choose one, and Enter follows its origin.",
    });
    grid.style.setProperty("--columns", String(width));
    grid.classList.toggle("dense", width > SPACED_COLUMNS);
    grid.classList.toggle("labelled", width <= LABELLED_COLUMNS);
    const point = (index: number): void => {
      const cell = cells[index];
      if (cell) {
        squares[this.cursor]?.classList.remove("cursor");
        squares[(this.cursor = index)]?.classList.add("cursor");
        readout.textContent = `${cell.label} = ${cell.text}`;
      }
    };
    const follow = (): void => {
      const expression = cells[this.cursor]?.expression;
      if (expression) {
        this.controls.showOrigin(expression);
      }
    };
    grid.addEventListener("pointerover", ({ target }) => point(squares.indexOf(target as HTMLElement)));
    grid.addEventListener("click", follow);
    grid.addEventListener("keydown", (event) => {
      const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -width, ArrowDown: width }[event.key];
      if (step !== undefined && !event.altKey) {
        event.preventDefault();
        point(this.cursor + step);
      } else if (event.key === "Enter") {
        follow();
      }
    });
    point(this.cursor);
    return grid;
  }
}
