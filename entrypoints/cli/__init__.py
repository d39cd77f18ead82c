"""The `mdagent` command."""
