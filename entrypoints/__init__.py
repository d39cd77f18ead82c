"""The ways in, and the container that wires them."""
