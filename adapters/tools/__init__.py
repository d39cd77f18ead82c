"""The tools that touch the world."""
