"""The MCP server through which agents read and change issues."""
