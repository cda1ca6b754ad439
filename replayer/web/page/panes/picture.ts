// The picture of the focused warp: lanes down, time across, lit where a lane executes.

import { button, element, withAttributes } from "../../views/dom";
import type { Controls } from "../controls";
import type { Ask } from "../engine";
import { pane } from "../parts";
import type { Activity } from "../protocol";

/** The most warp instructions that the picture spans, at first and at most, and the fewest. */
const USUAL_SPAN = 1 << 14;
const MAX_SPAN = 1 << 22;
const MIN_SPAN = 16;
const COLUMNS = 512;
const NO_SHARE = " ".charCodeAt(0);
/** Colours that show on a light and on a dark background. */
const LIT = [46, 160, 110] as const;
const FOCUSED = [59, 130, 246] as const;

export class PicturePane {
  private readonly canvas = withAttributes(element("canvas", ""), {
    role: "img",
    "aria-label": "Which lanes execute when",
    title: "Lanes run down and time runs across. Click to go to a moment.",
  });
  private readonly present = element("i", "present");
  private readonly range = element("span", "where");
  readonly root = pane(
    "picture",
    "Lanes over time",
    [element("h2", "", "Lanes over time"), this.range, this.zoomButton("−", "out", 2), this.zoomButton("+", "in", 0.5)],
    element("div", "frame", this.canvas, this.present),
  );
  private span = USUAL_SPAN;
  private shown: Activity | undefined;
  private lane = 0;
  /** What the canvas shows, as text. */
  private look = "";

  constructor(private readonly controls: Controls) {
    this.canvas.addEventListener("click", ({ offsetX }) => {
      if (this.shown) {
        const { first, end } = this.shown;
        controls.act({ kind: "seek", step: first + Math.floor(((end - first) * offsetX) / this.canvas.clientWidth) });
      }
    });
  }

  zoom(factor: number): void {
    if (this.shown && !this.root.hidden) {
      this.span = Math.max(MIN_SPAN, Math.min(Math.round((this.shown.end - this.shown.first) * factor), MAX_SPAN));
      this.controls.query((ask) => this.show(ask, this.lane));
    }
  }

  async show(ask: Ask, lane: number): Promise<void> {
    this.lane = lane;
    const { first, end, now, lanes } = (this.shown = await ask("activity", { span: this.span, columns: COLUMNS }));
    const look = JSON.stringify([lane, lanes]);
    if (look !== this.look) {
      this.look = look;
      this.draw(lanes);
    }
    this.present.style.left = `${(100 * (now - first)) / (end - first)}%`;
    const [from, to, at] = [first, end, now].map((step) => step.toLocaleString("en"));
    this.range.textContent = `instructions ${from} to ${to} of the warp, now at ${at}`;
  }

  private draw(lanes: string[]): void {
    const image = new ImageData(lanes[0]?.length ?? 1, lanes.length);
    const { data, width } = image;
    lanes.forEach((shares, row) => {
      const [red, green, blue] = row === this.lane ? FOCUSED : LIT;
      for (let column = 0, at = 4 * row * width; column < width; column++) {
        const share = shares.charCodeAt(column) - NO_SHARE;
        data[at++] = red;
        data[at++] = green;
        data[at++] = blue;
        data[at++] = share === 0 ? 0 : 55 + 2 * share;
      }
    });
    [this.canvas.width, this.canvas.height] = [width, image.height];
    this.canvas.getContext("2d")?.putImageData(image, 0, 0);
    this.canvas.style.setProperty("--lanes", String(lanes.length));
  }

  private zoomButton(sign: string, way: string, factor: number): HTMLElement {
    const made = button("plain", () => this.zoom(factor), sign);
    return withAttributes(made, { title: `Zoom ${way} (${sign})`, "aria-label": `Zoom ${way}` });
  }
}
