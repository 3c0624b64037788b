"""The projection of the scheduler's runs, and the actions on a run."""
