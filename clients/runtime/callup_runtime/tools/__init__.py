"""One adapter for each coding tool or protocol."""
