import { Link, Redirect, Route, Switch, useLocation } from "wouter";
import { Header } from "../shell/Header";
import { Account } from "./Account";
import { AgentPage } from "./AgentForm";
import { Agents } from "./Agents";
import { Members } from "./Members";
import { Preferences } from "./Preferences";
import { Projects } from "./Projects";
import { QuickActions } from "./QuickActions";
import { Runtimes } from "./Runtimes";
import { Squads } from "./Squads";
import { Statuses } from "./Statuses";
import { Tokens } from "./Tokens";
import { Workspace } from "./Workspace";

const GROUPS = {
  You: { Preferences, Account, Tokens },
  Agents: { Agents, Squads, Runtimes, "Quick actions": QuickActions },
  Workspace: { General: Workspace, Members, Projects, Statuses },
};
const PAGES = Object.values(GROUPS).flatMap((group) => Object.entries(group));
const getSectionPath = (label: string) => `/settings/${label.toLowerCase().replace(" ", "-")}`;

export default function Settings() {
  const [location] = useLocation();
  const [currentLabel] = PAGES.find(([label]) => location.startsWith(getSectionPath(label))) ?? [];
  return (
    <>
      <Header title="Settings" />
      <div className="settings">
        <nav aria-label="Settings">
          {Object.entries(GROUPS).map(([name, group]) => (
            <div key={name}>
              <p className="sidebar-heading">{name}</p>
              {Object.keys(group).map((label) => (
                <Link
                  key={label}
                  href={getSectionPath(label)}
                  className="nav-item"
                  aria-current={label === currentLabel ? "page" : undefined}
                >
                  {label}
                </Link>
              ))}
            </div>
          ))}
        </nav>
        <div className="settings-page">
          <Switch>
            <Route path="/settings/agents/:id">{({ id }) => <AgentPage key={id} id={id} />}</Route>
            {PAGES.map(([label, Page]) => (
              <Route key={label} path={getSectionPath(label)} component={Page} />
            ))}
            <Redirect to="/settings/preferences" replace />
          </Switch>
        </div>
      </div>
    </>
  );
}
