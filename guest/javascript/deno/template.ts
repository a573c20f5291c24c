/** Deno starts once, as a template, and each sandbox has a fork of it. src/engine/process/zygote/deno has the other side. */
type Library = Record<`cloche_template_${"watch" | "serve" | "reseed"}`, () => void>;

const PLAIN = { parameters: [], result: "void" };

const library = Deno.dlopen(new URL("libcloche-template.so", Deno.mainModule), {
  cloche_template_watch: PLAIN,
  cloche_template_serve: PLAIN,
  cloche_template_reseed: PLAIN,
}).symbols as Library;

/** It returns in each fork, which is then in its own sandbox. */
export function serveForks(): void {
  library.cloche_template_watch();
  // V8 draws a hash for a new key.
  new WeakSet().add({});
  library.cloche_template_serve();
}

/** For what the runner's own Math.random does not reach: Deno's modules, and the contexts of `node:vm`. */
export function reseedV8(): void {
  library.cloche_template_reseed();
}
