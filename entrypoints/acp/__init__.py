"""The Agent Client Protocol, on stdio and on WebSocket."""
