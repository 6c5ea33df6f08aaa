"""`make bench-load`: how a server with default settings holds under load, seen from outside."""
