import javascript from "@eslint/js";
import typescript from "typescript-eslint";

const nodeGlobals = ["AbortController", "AbortSignal", "Buffer", "console", "performance", "process", "URL"];

export default typescript.config(
  { ignores: [".venv", "build", "**/node_modules"] },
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
    files: ["web/src/**/*.{ts,tsx}"],
    extends: typescript.configs.recommendedTypeChecked,
    languageOptions: { parserOptions: { projectService: true } },
    rules: {
      "no-restricted-syntax": [
        "error",
        {
          selector: ":matches(Identifier, JSXIdentifier)[name=/HTML$|^srcdoc$/i][name!=Html][name!=html]",
          message: "The console never makes markup from a string.",
        },
      ],
    },
  },
  {
    files: ["guest/**/*.ts", "sdk/typescript/{src,browser}/*.ts"],
    extends: typescript.configs.recommendedTypeChecked,
    languageOptions: { parserOptions: { projectService: true } },
    rules: { "@typescript-eslint/no-unused-vars": ["error", { argsIgnorePattern: "^_" }] },
  },
);
