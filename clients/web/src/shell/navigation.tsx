import { Activity, Bot, Columns3, Inbox, List, MessageCircle, Monitor, Settings, Users } from "lucide-react";
import type { ReactNode } from "react";

export type NavigationItem = { href: string; label: string; icon: ReactNode; shortcut?: string };

export const MAIN_NAVIGATION: NavigationItem[] = [
  { href: "/inbox", label: "Inbox", icon: <Inbox />, shortcut: "g n" },
  { href: "/issues", label: "Issues", icon: <List />, shortcut: "g i" },
  { href: "/board", label: "Board", icon: <Columns3 />, shortcut: "g b" },
  { href: "/chats", label: "Chats", icon: <MessageCircle />, shortcut: "g c" },
  { href: "/runs", label: "Runs", icon: <Activity />, shortcut: "g r" },
];

export const WORKSPACE_NAVIGATION: NavigationItem[] = [
  { href: "/settings/agents", label: "Agents", icon: <Bot />, shortcut: "g a" },
  { href: "/settings/squads", label: "Squads", icon: <Users /> },
  { href: "/settings/runtimes", label: "Runtimes", icon: <Monitor /> },
  { href: "/settings/preferences", label: "Settings", icon: <Settings />, shortcut: "g s" },
];
