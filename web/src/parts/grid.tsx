/** A table that scrolls sideways by itself, a page of rows at a time. */
import type { ComponentChildren } from "preact";
import { Paged } from "./pages";

interface GridProps<Item> {
  label: string;
  columns: ComponentChildren[];
  items: Item[];
  cells: (item: Item, index: number) => ComponentChildren[];
  /** For each column, whether it holds numbers. */
  numeric?: boolean[];
}

export function Grid<Item>({ label, columns, items, cells, numeric = [] }: GridProps<Item>) {
  const kind = (column: number) => (numeric[column] ? "number" : undefined);
  const row = (item: Item, index: number) => (
    <tr>
      {cells(item, index).map((cell, column) => (
        <td class={kind(column)}>{cell}</td>
      ))}
    </tr>
  );
  return (
    <Paged label={label} items={items}>
      {(shown, first) => (
        <div class="grid" role="group" aria-label={label} tabIndex={0}>
          <table>
            <thead>
              <tr>
                {columns.map((name, column) => (
                  <th class={kind(column)}>{name}</th>
                ))}
              </tr>
            </thead>
            <tbody>{shown.map((item, index) => row(item, first + index))}</tbody>
          </table>
        </div>
      )}
    </Paged>
  );
}
