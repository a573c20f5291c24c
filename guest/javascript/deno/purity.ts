/** Takes from pure code what Deno offers without an import. */
import { refusal } from "../src/purity";

const SYSTEM =
  /^(Command|chmod|chown|connect|copy|create|dlopen|kill|link|listen|l?stat|make|mkdir|open|read|realPath|remove|rename|resolve|run|serve|spawn|symlink|truncate|utime|watch|write)/;

function withdraw(owner: object, title: string, names: string[]): void {
  for (const name of names) {
    const value = function (): never {
      throw refusal(`use ${title}${name}`, "it may compute, print and give a result");
    };
    Object.defineProperty(owner, name, { value });
  }
}

/** Deno's `node:` modules call its global too, so that stays whole if the caller has listed one of them. */
export function withdrawSystem(allowedImports: string[] = []): void {
  if (!allowedImports.some((name) => process.getBuiltinModule(name))) {
    const rest = Object.create(Deno) as object;
    withdraw(
      rest,
      "Deno.",
      Object.getOwnPropertyNames(Deno).filter((name) => SYSTEM.test(name)),
    );
    Object.defineProperty(globalThis, "Deno", { value: rest });
  }
  withdraw(globalThis, "", ["EventSource", "WebSocket", "Worker"]);
  withdraw(process, "process.", ["binding", "dlopen", "getBuiltinModule", "kill"]);
}
