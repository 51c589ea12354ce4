"""The MCP server through which an agent writes plans. No tool of it approves or runs one."""
