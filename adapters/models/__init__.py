"""Model providers: one file for each wire format."""
