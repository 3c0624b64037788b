import "@fontsource-variable/inter/wght.css";
import "./styles/base.css";
import "./styles/controls.css";
import "./styles/shell.css";
import "./styles/issues.css";
import "./styles/issue.css";
import "./styles/text.css";
import "./styles/runs.css";
import "./styles/chat.css";
import "./styles/settings.css";
import { QueryClientProvider } from "@tanstack/react-query";
import { render } from "preact";
import { queryClient } from "./api/queryClient";
import { App } from "./shell/App";
import { applyTheme } from "./shell/theme";

applyTheme();
render(
  <QueryClientProvider client={queryClient}>
    <App />
  </QueryClientProvider>,
  document.getElementById("page") as HTMLElement,
);
