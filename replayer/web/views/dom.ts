// Makes elements. A string always becomes text, so nothing from a trace can become markup.

export type Child = string | Node;

export function element<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  className: string,
  ...children: Child[]
): HTMLElementTagNameMap[Tag] {
  const made = document.createElement(tag);
  if (className) {
    made.className = className;
  }
  made.append(...children);
  return made;
}

/** Sets attributes of an element, and gives the element back. */
export function withAttributes<Made extends Element>(made: Made, attributes: Record<string, string>): Made {
  for (const [name, value] of Object.entries(attributes)) {
    made.setAttribute(name, value);
  }
  return made;
}

export function button(className: string, onClick: () => void, ...children: Child[]): HTMLButtonElement {
  const made = element("button", className, ...children);
  made.type = "button";
  made.addEventListener("click", onClick);
  return made;
}

/** A list of rows that makes again only those whose data has changed, since a long list is slow to make and to lay out. */
export class Rows {
  private made = new Map<string, HTMLElement>();

  constructor(private readonly parent: HTMLElement) {}

  /** `make` must depend on nothing but its item, and no two items may be equal. */
  show<Item>(items: Item[], make: (item: Item) => HTMLElement): void {
    const entry = (item: Item): [string, HTMLElement] => {
      const key = JSON.stringify(item);
      return [key, this.made.get(key) ?? make(item)];
    };
    this.made = new Map(items.map(entry));
    const rows = new Set<Element>(this.made.values());
    [...this.parent.children].filter((child) => !rows.has(child)).forEach((child) => child.remove());
    let next = this.parent.firstElementChild;
    for (const row of rows) {
      if (row === next) {
        next = row.nextElementSibling;
      } else {
        this.parent.insertBefore(row, next);
      }
    }
  }
}
