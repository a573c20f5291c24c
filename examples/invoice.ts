// cloche run examples/invoice.ts --input-file examples/invoice.json

interface Line {
  item: string;
  cents: number;
  quantity: number;
}

// A default export is called with the input, and what it returns is the result.
export default function total({ lines }: { lines: Line[] }): { cents: number } {
  console.table(lines);
  return { cents: lines.reduce((sum, line) => sum + line.cents * line.quantity, 0) };
}
