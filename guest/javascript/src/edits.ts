/** Changes to source that move no line, and the way back to its columns. */

/** `text` goes in at `offset`. With `end`, what was there up to it is blanked. */
export type Edit = [offset: number, text: string, end?: number];

export interface Rewritten {
  text: string;
  /** The column that a place in `text` has in the source. Lines and columns count from 1. */
  columnOf: (line: number, column: number) => number;
}

export const blank = (text: string): string => text.replace(/.+/g, (line) => " ".repeat(line.length));

/** The edits are in order, and do not overlap. */
export function applyEdits(source: string, edits: Edit[]): Rewritten {
  let text = "";
  let copied = 0;
  const spans = edits.map(([offset, added, end = offset]) => {
    text += source.slice(copied, offset);
    const span = [text.length, added.length];
    text += end > offset ? added + blank(source.slice(offset, end)) : added;
    copied = end;
    return span;
  });
  text += source.slice(copied);
  function columnOf(line: number, column: number): number {
    const start = text.split("\n", line - 1).reduce((offset, earlier) => offset + earlier.length + 1, 0);
    const place = start + column - 1;
    const passed = spans.filter(([offset]) => offset >= start && offset < place);
    return passed.reduce((rest, [offset, length]) => rest - Math.min(length, place - offset), column);
  }
  return { text, columnOf };
}
