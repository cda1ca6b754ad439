// Small parts that several panes use.

import { type Child, element, withAttributes } from "../views/dom";
import { Ended } from "./engine";
import type { Piece } from "./protocol";

export function coloured(pieces: Piece[]): Child[] {
  return pieces.map(({ text, colour }) => (colour ? element("span", colour, text) : text));
}

export function fileName(path: string): string {
  return path.slice(path.lastIndexOf("/") + 1);
}

export function counted(count: number, noun: string): string {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

export function hint(text: string): HTMLElement {
  return element("p", "hint", text);
}

/** A request's error, to show in place of its answer. The end of the worker is thrown on, for the debugger to mend. */
export function refusal(error: unknown): HTMLElement {
  if (error instanceof Ended) {
    throw error;
  }
  return element("p", "hint error", (error as Error).message);
}

/** A box for one line of text, which `onEnter` gets when the user presses Enter. */
export function textBox(label: string, placeholder: string, onEnter: (text: string) => void): HTMLInputElement {
  const attributes = { "aria-label": label, placeholder, spellcheck: "false", autocomplete: "off" };
  const box = withAttributes(element("input", "box"), attributes);
  box.addEventListener("keydown", ({ key, isComposing }) => key === "Enter" && !isComposing && onEnter(box.value));
  return box;
}

/** A region with a heading row. */
export function pane(name: string, label: string, heading: Child[], ...body: Child[]): HTMLElement {
  const made = element("section", `pane ${name}`, element("div", "heading", ...heading), ...body);
  return withAttributes(made, { "aria-label": label });
}

/** Changes an element's contents. If the keyboard was on one of its controls, it stays on the one in that place. */
export function keepingKeyboard(parent: HTMLElement, change: () => void): void {
  const controls = (): HTMLElement[] => [...parent.querySelectorAll<HTMLElement>("button, input")];
  const index = controls().indexOf(document.activeElement as HTMLElement);
  change();
  controls()[index]?.focus({ preventScroll: true });
}

export function redraw(parent: HTMLElement, children: Child[]): void {
  keepingKeyboard(parent, () => parent.replaceChildren(...children));
}
