"""AIP-45: one session API over an agent in this process, or an ACP agent in another."""
