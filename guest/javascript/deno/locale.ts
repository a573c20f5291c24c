/** Deno has chosen its locale before the run's variables are known, so theirs is given to each call that names none. */
import { localeOfVariables } from "../src/locale";

type Call = (...values: unknown[]) => unknown;

let wanted: string | undefined;
let isInstalled = false;

function withLocale(values: unknown[], at: number): unknown[] {
  // The later of a list is used only if there is no data for the earlier.
  return wanted === undefined ? values : Object.assign([...values], { [at]: [values[at] ?? [], wanted].flat() });
}

function wrap(owner: object, name: string, at = 0): void {
  const wrapped = new Proxy(Reflect.get(owner, name) as Call, {
    apply: (target, self, values) => Reflect.apply(target, self, withLocale(values, at)),
    construct: (target, values, newTarget) => Reflect.construct(target, withLocale(values, at), newTarget) as object,
  });
  Reflect.set(owner, name, wrapped);
}

export function followLocale(): void {
  wanted = localeOfVariables((name) => Deno.env.get(name));
  if (wanted === undefined || isInstalled) return;
  isInstalled = true;
  for (const name of Object.getOwnPropertyNames(Intl))
    if ("supportedLocalesOf" in Reflect.get(Intl, name)) wrap(Intl, name);
  for (const { prototype } of [BigInt, Date, Number, String])
    for (const name of Object.getOwnPropertyNames(prototype)) if (name.startsWith("toLocale")) wrap(prototype, name);
  wrap(String.prototype, "localeCompare", 1);
}
