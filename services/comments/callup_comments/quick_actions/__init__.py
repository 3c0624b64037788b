"""Quick actions: saved comments, each with a target agent or squad."""
