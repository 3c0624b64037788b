/** The overlays that `Shell` can show. At most one is open at a time. */
export type Overlay = "menu" | "new issue" | "palette" | "shortcuts";
