"""Run an AGENT.md as a live agent."""
