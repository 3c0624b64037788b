"""Runtimes: the computers that agents run on."""
