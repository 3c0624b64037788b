"""The local stack of `callup start`: all of Callup on one computer, without containers or root."""
