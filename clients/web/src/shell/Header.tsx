import { Menu } from "lucide-react";
import { createContext, type ReactNode, useContext, useEffect } from "react";

export const ShellContext = createContext({ openMenu() {}, openNewIssue() {} });

/** The header of each screen. It also sets `document.title`. */
export function Header({
  title,
  heading,
  children,
}: {
  title: string;
  heading?: ReactNode;
  children?: ReactNode;
}) {
  const { openMenu } = useContext(ShellContext);
  useEffect(() => {
    document.title = `${title} · Callup`;
  }, [title]);
  return (
    <header className="header">
      <button type="button" className="icon-button mobile-only" aria-label="Menu" onClick={openMenu}>
        <Menu />
      </button>
      {heading ?? <h1>{title}</h1>}
      {children}
    </header>
  );
}
