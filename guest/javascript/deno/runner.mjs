// Deno parses a module twice, once to look for imports, so the runner is a script that this only starts.
const bundle = Deno.readTextFileSync(`${import.meta.dirname}/bundle.js`);
process.getBuiltinModule("vm").runInThisContext(bundle, { filename: "cloche:runner" });
