"""The MCP server, through which a coding agent designs rewards."""
