"""Small protocols, and the plain values that cross them."""
