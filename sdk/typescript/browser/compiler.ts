/** The Worker that runs esbuild, with the options of src/source/compiler/esbuild.c. */

import { initialize, transform, type TransformFailure } from "esbuild-wasm/esm/browser";

import { writeFields } from "./frames";
import { Answer } from "./host";
import { type Answered, type Compiled, hasJsx } from "./messages";

/** `line` is set if it was rejected. */
async function compileAs(text: string, withJsx: boolean): Promise<Compiled & { line?: number }> {
  try {
    const { code, map } = await transform(text, {
      loader: withJsx ? "tsx" : "ts",
      logLevel: "silent",
      charset: "utf8",
      legalComments: "none",
      supported: { decorators: false },
      sourcemap: "external",
      sourcesContent: false,
    });
    const { mappings } = JSON.parse(map) as { mappings: string };
    return { code: [Answer.Done, writeFields(code)], map: [Answer.Done, writeFields(mappings)] };
  } catch (error) {
    const first = (error as Partial<TransformFailure>).errors?.[0];
    if (!first) throw error;
    const line = first.location?.line ?? 0;
    const rejected: Answered = [Answer.Rejected, writeFields(first.text, line, first.location?.lineText ?? "")];
    return { code: rejected, map: rejected, line };
  }
}

/** `<T>x` is a cast in TypeScript and a tag in TSX. If both readings fail, the error is that of the one that got further. */
async function compile([name, text]: [string, string]): Promise<Compiled> {
  const first = await compileAs(text, hasJsx(name));
  if (first.line === undefined) return first;
  const second = await compileAs(text, !hasJsx(name));
  return (second.line ?? Infinity) > first.line ? second : first;
}

const answer = (message: unknown): void => postMessage(message);
const die = (error: unknown): void => answer({ fault: String(error) });

onunhandledrejection = (event) => {
  event.preventDefault();
  die(event.reason);
};
onmessage = ({ data: wasmModule }: MessageEvent<WebAssembly.Module>) => {
  onmessage = ({ data }: MessageEvent<[string, string]>) => void compile(data).then(answer, die);
  // The first use is slow, and must not fall in a run's time.
  initialize({ wasmModule, worker: false })
    .then(() => compile(["main.ts", "export const one: number = 1;"]))
    .then(() => answer("ready"), die);
};
