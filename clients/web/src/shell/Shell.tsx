import { Compass } from "lucide-react";
import { lazy, Suspense, useEffect, useMemo, useState } from "react";
import { Link, Redirect, Route, Switch, useLocation } from "wouter";
import { useEventStream, useRefetchOnEvent } from "../api/liveEvents";
import { ChatPage } from "../chat/ChatPage";
import { ChatListPage } from "../chat/Chats";
import { InboxPage } from "../inbox/Inbox";
import { IssuePage } from "../issue/IssuePage";
import { IssuesPage } from "../issues/IssuesPage";
import { NewIssueDialog } from "../issues/NewIssueDialog";
import { RunListPage } from "../runs/Runs";
import { EmptyState } from "../ui/EmptyState";
import { ErrorMessage } from "../ui/ErrorMessage";
import { CommandPalette } from "./CommandPalette";
import { Header, ShellContext } from "./Header";
import type { Overlay } from "./overlay";
import { ShortcutsDialog } from "./ShortcutsDialog";
import { Sidebar } from "./Sidebar";
import { useKeyboardShortcuts } from "./shortcuts";

// A server upgrade removes the hashed chunks that an already open page would request.
const SettingsLoadError = () => <ErrorMessage error="The settings could not be loaded. Reload the page." />;
const Settings = lazy(() => import("../settings/Settings").catch(() => ({ default: SettingsLoadError })));

function Routes() {
  return (
    <Switch>
      <Route path="/">
        <Redirect to="/issues" replace />
      </Route>
      <Route path="/issues">{() => <IssuesPage view="list" />}</Route>
      <Route path="/board">{() => <IssuesPage view="board" />}</Route>
      <Route path="/issues/:name">{({ name }) => <IssuePage key={name} name={name} />}</Route>
      <Route path="/chats" component={ChatListPage} />
      <Route path="/chats/:id">{({ id }) => <ChatPage key={id} id={id} />}</Route>
      <Route path="/inbox" component={InboxPage} />
      <Route path="/runs" component={RunListPage} />
      <Route path="/settings/*?">
        <Suspense fallback={null}>
          <Settings />
        </Suspense>
      </Route>
      <Route>
        <Header title="Not found" />
        <EmptyState icon={<Compass />} title="There is no such page">
          <Link href="/issues">Go to the issues</Link>
        </EmptyState>
      </Route>
    </Switch>
  );
}

export function Shell() {
  const isDisconnected = useEventStream();
  const [overlay, setOverlay] = useState<Overlay | null>(null);
  const [location] = useLocation();
  const closeOverlay = () => setOverlay((current) => (current === overlay ? null : current));
  const actions = useMemo(
    () => ({ openMenu: () => setOverlay("menu"), openNewIssue: () => setOverlay("new issue") }),
    [],
  );
  useKeyboardShortcuts();
  useRefetchOnEvent(["me"], ({ type }) => type === "directory.updated");
  useRefetchOnEvent(["directory"], ({ type }) => type === "directory.updated" || type === "runtime.updated");
  useRefetchOnEvent(["inbox"], ({ type }) => type === "inbox.updated" || type === "issue.deleted");
  // biome-ignore lint/correctness/useExhaustiveDependencies: navigation closes the mobile menu.
  useEffect(() => setOverlay((current) => (current === "menu" ? null : current)), [location]);
  return (
    <ShellContext.Provider value={actions}>
      <div className="shell">
        <Sidebar isOpen={overlay === "menu"} onOpenOverlay={setOverlay} />
        {overlay === "menu" && (
          <button type="button" className="backdrop" aria-label="Close the menu" onClick={closeOverlay} />
        )}
        <main>
          {isDisconnected && (
            <p className="connection-banner" role="status">
              Connection lost. Reconnecting…
            </p>
          )}
          <Routes />
        </main>
      </div>
      {overlay === "new issue" && <NewIssueDialog onClose={closeOverlay} />}
      {overlay === "palette" && <CommandPalette onClose={closeOverlay} onOpenOverlay={setOverlay} />}
      {overlay === "shortcuts" && <ShortcutsDialog onClose={closeOverlay} />}
    </ShellContext.Provider>
  );
}
