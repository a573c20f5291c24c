import javascript from "@eslint/js";
import typescript from "typescript-eslint";

const nodeGlobals = ["AbortController", "AbortSignal", "Buffer", "console", "performance", "process", "URL"];

export default typescript.config(
  { ignores: ["build", "**/node_modules"] },
  javascript.configs.recommended,
  {
    files: ["**/*.mjs"],
    languageOptions: {
      globals: Object.fromEntries(nodeGlobals.map((name) => [name, "readonly"])),
    },
  },
  { files: ["guest/javascript/deno/*.mjs"], languageOptions: { globals: { Deno: "readonly" } } },
  { files: ["examples/**/*.{ts,tsx}"], extends: typescript.configs.recommended },
  {
    files: ["guest/**/*.ts", "sdk/typescript/src/*.ts"],
    extends: typescript.configs.recommendedTypeChecked,
    languageOptions: { parserOptions: { projectService: true } },
    rules: { "@typescript-eslint/no-unused-vars": ["error", { argsIgnorePattern: "^_" }] },
  },
);
