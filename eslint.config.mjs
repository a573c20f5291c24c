import javascript from "@eslint/js";
import typescript from "typescript-eslint";

export default typescript.config(
  { ignores: ["build", "**/node_modules"] },
  javascript.configs.recommended,
  {
    files: ["**/*.mjs"],
    languageOptions: {
      globals: { console: "readonly", performance: "readonly", process: "readonly", URL: "readonly" },
    },
  },
  { files: ["guest/javascript/deno/*.mjs"], languageOptions: { globals: { Deno: "readonly" } } },
  { files: ["examples/**/*.ts"], extends: typescript.configs.recommended },
  {
    files: ["guest/**/*.ts", "sdk/typescript/src/*.ts"],
    extends: typescript.configs.recommendedTypeChecked,
    languageOptions: { parserOptions: { projectService: true } },
    rules: { "@typescript-eslint/no-unused-vars": ["error", { argsIgnorePattern: "^_" }] },
  },
);
