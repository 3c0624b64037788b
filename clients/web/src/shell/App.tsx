import { useQuery } from "@tanstack/react-query";
import { Route, Switch } from "wouter";
import { MeContext } from "../api/directory";
import { loadCurrentMember } from "../api/session";
import { AuthLayout, Join, SignIn, SignInLink } from "../auth/SignIn";
import { ErrorMessage } from "../ui/ErrorMessage";
import { Shell } from "./Shell";

function AuthenticatedApp() {
  const meQuery = useQuery({
    queryKey: ["me"],
    queryFn: loadCurrentMember,
    refetchInterval: (query) => (query.state.error ? 3000 : false),
  });
  if (meQuery.data === null) return <SignIn />;
  if (meQuery.data) {
    return (
      <MeContext.Provider value={meQuery.data}>
        <Shell />
      </MeContext.Provider>
    );
  }
  return (
    meQuery.error && (
      <AuthLayout title="Callup is not answering">
        <ErrorMessage error={meQuery.error} />
      </AuthLayout>
    )
  );
}

export function App() {
  return (
    <Switch>
      <Route path="/join" component={Join} />
      <Route path="/sign-in" component={SignInLink} />
      <Route component={AuthenticatedApp} />
    </Switch>
  );
}
