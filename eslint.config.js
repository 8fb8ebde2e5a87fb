import js from "@eslint/js";
import { defineConfig, globalIgnores } from "eslint/config";
import globals from "globals";

export default defineConfig(globalIgnores([".*/", "build/", "dist/"]), js.configs.recommended, {
  languageOptions: { globals: globals.browser },
  rules: {
    eqeqeq: ["error", "smart"],
    "prefer-const": "error",
    // Users' text must stay text.
    "no-restricted-properties": [
      "error",
      ...["innerHTML", "outerHTML", "insertAdjacentHTML", "setHTMLUnsafe"].map((property) => ({ property })),
    ],
  },
});
