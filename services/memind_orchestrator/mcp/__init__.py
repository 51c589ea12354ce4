"""The MCP server through which an agent writes plans. None of its tools can approve or run a plan."""
