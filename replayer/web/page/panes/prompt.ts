// The prompt: what commands have printed, and the line being typed.

import { button, element, withAttributes } from "../../views/dom";
import type { Controls } from "../controls";
import { textBox } from "../parts";
import type { Outcome } from "../protocol";

/** How many pieces of output are kept. */
const MAX_ENTRIES = 1000;
/** How many completions are listed. */
const MAX_CHOICES = 100;

function sharedStart(first: string, last: string): string {
  let length = 0;
  while (length < first.length && first[length] === last[length]) {
    length++;
  }
  return first.slice(0, length);
}

export class PromptPane {
  private readonly log = withAttributes(element("div", "scroller"), { role: "log", tabindex: "0" });
  private readonly label = element("span", "", "(gtrace) ");
  private readonly box = textBox("Command", "A command, as in gdb. Try help", (line) => this.enter(line));
  private readonly taller = button("plain", () => this.toggleHeight(), "Taller");
  readonly root = withAttributes(
    element("section", "pane prompt", this.log, element("div", "typing", this.label, this.box, this.taller)),
    { "aria-label": "Prompt" },
  );
  private readonly history: string[] = [];
  /** How far back in the history the line comes from. */
  private recalled = 0;
  private scrolling = 0;

  constructor(private readonly controls: Controls) {
    this.box.addEventListener("keydown", (event) => {
      if (event.key === "ArrowUp" || event.key === "ArrowDown") {
        event.preventDefault();
        this.recall(this.recalled + (event.key === "ArrowUp" ? 1 : -1));
      } else if (event.key === "Tab" && !event.shiftKey && this.box.value !== "") {
        // On an empty line, Tab goes on to the next control.
        event.preventDefault();
        this.complete(this.box.value);
      }
    });
  }

  takeKeyboard(): void {
    this.box.focus();
  }

  echo(line: string): void {
    this.print(this.label.textContent + line, "echo");
  }

  showOutcome({ text, error, prompt }: Outcome): void {
    this.print(text, "output");
    this.print(error ?? "", "error");
    this.label.textContent = prompt;
  }

  print(text: string, kind: "echo" | "output" | "error"): void {
    if (text !== "") {
      this.log.append(element("pre", kind, text));
      if (this.log.childElementCount > MAX_ENTRIES) {
        this.log.firstElementChild?.remove();
      }
      // Scrolling at once would lay the page out for each piece.
      cancelAnimationFrame(this.scrolling);
      this.scrolling = requestAnimationFrame(() => (this.log.scrollTop = this.log.scrollHeight));
    }
  }

  private toggleHeight(): void {
    this.taller.ariaPressed = String(this.root.classList.toggle("tall"));
    this.log.scrollTop = this.log.scrollHeight;
  }

  private enter(line: string): void {
    if (line.trim() !== "" && this.history.at(-1) !== line) {
      this.history.push(line);
    }
    this.recall(0);
    this.controls.act({ kind: "type", line });
  }

  private recall(back: number): void {
    if (back >= 0 && back <= this.history.length) {
      this.recalled = back;
      this.box.value = this.history[this.history.length - back] ?? "";
    }
  }

  /** Adds what all completions share, and lists them if that is nothing. */
  private complete(line: string): void {
    this.controls.query(async (ask) => {
      const { kept, words } = await ask("complete", { line });
      if (words.length > 0 && this.box.value === line) {
        this.box.value = kept + sharedStart(words[0]!, words.at(-1)!);
        if (words.length > 1 && this.box.value === line) {
          this.print(words.slice(0, MAX_CHOICES).join("  ") + (words.length > MAX_CHOICES ? "  …" : ""), "echo");
        }
      }
    });
  }
}
