"""The working directory of each (issue, agent) pair."""
