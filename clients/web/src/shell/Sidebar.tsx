import { useQuery } from "@tanstack/react-query";
import { Keyboard, KeyRound, Search, SquarePen } from "lucide-react";
import { Link, useLocation } from "wouter";
import { passwordQuery, useMe } from "../api/directory";
import { useUnreadBadge } from "../inbox/Inbox";
import { Avatar } from "../ui/Avatar";
import logoUrl from "./logo.svg";
import { MAIN_NAVIGATION, type NavigationItem, WORKSPACE_NAVIGATION } from "./navigation";
import type { Overlay } from "./overlay";
import { MODIFIER_KEY_LABEL } from "./shortcuts";

export function Sidebar({
  isOpen,
  onOpenOverlay,
}: {
  isOpen: boolean;
  onOpenOverlay: (overlay: Overlay) => void;
}) {
  const me = useMe();
  const unreadBadge = useUnreadBadge();
  const password = useQuery(passwordQuery);
  const [location] = useLocation();
  const currentItem =
    [...MAIN_NAVIGATION, ...WORKSPACE_NAVIGATION].find((item) => location.startsWith(item.href)) ??
    (location.startsWith("/settings") ? WORKSPACE_NAVIGATION.at(-1) : undefined);
  const renderLink = (item: NavigationItem) => (
    <Link
      key={item.href}
      href={item.href}
      className="nav-item"
      data-key={item.shortcut}
      aria-current={item === currentItem ? "page" : undefined}
    >
      {item.icon}
      {item.label}
      {item.href === "/inbox" && unreadBadge && <span className="count">{unreadBadge}</span>}
    </Link>
  );
  return (
    <nav className={`sidebar ${isOpen ? "open" : ""}`} aria-label="Main">
      <div className="workspace">
        <img src={logoUrl} alt="" />
        <strong className="truncate">{me.workspace.name}</strong>
        <button
          type="button"
          className="icon-button"
          aria-label="Search"
          title={`Search (${MODIFIER_KEY_LABEL} K)`}
          data-key="mod+k"
          onClick={() => onOpenOverlay("palette")}
        >
          <Search />
        </button>
        <button
          type="button"
          className="icon-button raised"
          aria-label="New issue"
          title="New issue (C)"
          data-key="c"
          onClick={() => onOpenOverlay("new issue")}
        >
          <SquarePen />
        </button>
      </div>
      {MAIN_NAVIGATION.map(renderLink)}
      <p className="sidebar-heading">Workspace</p>
      {WORKSPACE_NAVIGATION.map(renderLink)}
      <span className="grow" />
      {password.data?.set === false && (
        <Link href="/settings/account" className="password-prompt">
          <KeyRound />
          <span>
            Set a password<small>to sign in again later, or from your phone.</small>
          </span>
        </Link>
      )}
      <div className="flex-row">
        <Link href="/settings/account" className="nav-item grow">
          <Avatar entity={{ ...me, type: "member" }} />
          <span className="truncate">{me.name}</span>
        </Link>
        <button
          type="button"
          className="icon-button"
          aria-label="Keyboard shortcuts"
          title="Keyboard shortcuts (?)"
          data-key="?"
          onClick={() => onOpenOverlay("shortcuts")}
        >
          <Keyboard />
        </button>
      </div>
    </nav>
  );
}
