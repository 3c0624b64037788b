const STORAGE_KEY = "callup.theme";

export const THEME_LABELS = { system: "Same as the system", light: "Light", dark: "Dark" };

export const getStoredTheme = () => localStorage.getItem(STORAGE_KEY) ?? "system";

export function applyTheme(name = getStoredTheme()) {
  localStorage.setItem(STORAGE_KEY, name);
  document.documentElement.dataset.theme = name;
}
