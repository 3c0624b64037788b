"""Squads: a leader agent, and the agents and members that it can delegate to."""
