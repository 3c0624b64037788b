"""The daemon that runs agents' coding tools on a member's computer."""
