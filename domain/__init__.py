"""What an agent is and how a turn runs. No I/O: the world is reached through the ports."""
