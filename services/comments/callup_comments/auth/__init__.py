"""Authentication: tokens, sessions, passwords and sign-in links."""
