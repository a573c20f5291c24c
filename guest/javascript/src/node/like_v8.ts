/** Built-in functions whose results the language leaves open, as V8 has them. */

/** Each value is scaled by the largest, and the sum is Kahan's. */
export function hypot(...values: number[]): number {
  let largest = 0;
  for (let i = 0; i < values.length; i++) if ((values[i] = Math.abs(values[i])) > largest) largest = values[i];
  if (largest === Infinity) return largest;
  let sum = 0;
  let lost = 0;
  for (let i = 0; i < values.length; i++) {
    const scaled = values[i] / (largest || 1);
    const term = scaled * scaled - lost;
    const next = sum + term;
    lost = next - sum - term;
    sum = next;
  }
  return Math.sqrt(sum) * largest;
}

const sourceOf = Function.prototype.call.bind(Reflect.get(Function.prototype, "toString")) as (of: unknown) => string;

export function toString(this: unknown): string {
  const text = sourceOf(this);
  return text.endsWith("[native code]\n}") ? text.replace(/\n +(.*)\n/, " $1 ") : text;
}
