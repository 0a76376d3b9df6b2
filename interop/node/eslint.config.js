import javascript from "@eslint/js";
import { defineConfig } from "eslint/config";
import typescript from "typescript-eslint";

export default defineConfig({ ignores: ["dist"] }, javascript.configs.recommended, {
  files: ["*.ts"],
  extends: [typescript.configs.recommendedTypeChecked],
  languageOptions: { parserOptions: { projectService: true } },
  rules: { "@typescript-eslint/explicit-function-return-type": ["error", { allowExpressions: true }] },
}, {
  // The web pages' scripts. The compiler checks their names against the browser's.
  files: ["pages/**/*.js"],
  rules: { "no-undef": "off", eqeqeq: "error", "prefer-const": "error" },
});
