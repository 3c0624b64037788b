"""Decides what a tool may do: rules, stored grants and the owner's approvals."""
