"""What every transport calls. It alone authenticates, checks limits and admits."""
