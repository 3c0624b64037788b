"""The `callup` commands that call the API and wait for no agent, in an order in which all succeed.

`{name}` is the entry of that name in the `ids` of `seed_workspace`.
"""

COMMAND_LINES = """
issue list
issue list --assignee Ada{tag} --status todo
issue search rare zebra
issue show {issue}
issue create New --assignee Ada{tag} --no-start
issue update {issue} --priority high
issue assign {issue} --to Ada{tag} --no-start
issue assign {issue} --to-id {member_id}
issue status {issue} in_review
comment add {issue} "@Bob{tag} look"
comment add {issue} "@Ada{tag} look" --preview
comment reply {comment_id} "/note so"
comment list {issue}
comment show {comment_id}
comment edit {comment_id} "@Ada{tag} go on"
explain {comment_id}
action list
action create Try{tag} Go --to Ada{tag}
action update Try{tag} Stop
action use Try{tag} {issue} --preview
action delete Try{tag} --yes
chat list
chat show Ada{tag}
chat send Ada{tag} Hello --no-wait
chat delete Ada{tag} --yes
run list
run show {run_id}
run logs {run_id}
run deny {run_id}
run stop {run_id}
run retry {run_id}
held list
usage {issue}
inbox list
inbox read --all
attachment get {attachment_id} --to -
agent list
agent show Ada{tag}
agent create Cy{tag} --runtime {runtime_id}
agent update Cy{tag} --allow-member Bob{tag}
agent skill list Cy{tag}
agent mcp add Cy{tag} docs --url https://example.com/mcp
agent mcp list Cy{tag}
agent mcp remove Cy{tag} docs
agent env set Cy{tag} A=b
agent env list Cy{tag}
agent env unset Cy{tag} A
agent rebind Cy{tag} {runtime_id}
agent archive Cy{tag}
agent restore Cy{tag}
squad list
squad create Crew{tag} --leader Ada{tag} --member Bob{tag}
squad show Crew{tag}
squad update Crew{tag} --add Cy{tag}
squad archive Crew{tag}
squad restore Crew{tag}
runtime list
runtime create desk{tag}
runtime show desk{tag}
runtime update desk{tag} --shared
runtime remove desk{tag} --yes
project list
project create Shop{tag}
project show Shop{tag}
project update Shop{tag} --description New
project delete Shop{tag} --yes
status list
status create Soon{tag} --category todo
status rename Soon{tag} Later{tag}
status delete Later{tag}
workspace show
workspace update --max-hops 40
workspace member list
workspace member update Bob{tag} --role admin
workspace member remove Bob{tag} --yes
invitation create
invitation list
invitation revoke {invitation_id}
me show
me update --reply-preference steer
token list
token create script{tag}
token revoke script{tag} --yes
comment delete {comment_id} --yes
issue delete {issue} --yes
""".strip().splitlines()
