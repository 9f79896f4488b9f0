//! Other people's MCP servers as sources. All of these need Python or Node.

mod outside;
