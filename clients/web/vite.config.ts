/// <reference types="vitest/config" />
import { defineConfig } from "vite";

export default defineConfig({
  // The source uses React's API, which Preact implements at a sixth of the bundle size.
  resolve: { alias: { react: "preact/compat", "react-dom": "preact/compat" } },
  // The server replaces this with a nonce per response, which the editor needs to inject its style sheet.
  html: { cspNonce: "CSP_NONCE" },
  build: {
    // The content security policy blocks data: URLs.
    assetsInlineLimit: 0,
    chunkSizeWarningLimit: 800,
    license: { fileName: "assets/licenses.md" },
    // The "use client" directives in libraries have no effect without server rendering.
    rolldownOptions: { checks: { moduleLevelDirective: false } },
  },
  // Vitest applies the `react` alias only to inlined dependencies.
  test: { server: { deps: { inline: ["@tanstack/react-query"] } } },
});
