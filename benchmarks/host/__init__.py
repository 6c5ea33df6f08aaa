"""`make bench-host`: how fast the server can be when the model costs next to nothing."""
