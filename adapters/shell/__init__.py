"""Shells, and the sandboxes around them."""
