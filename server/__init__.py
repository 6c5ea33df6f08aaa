"""The server: a service layer over the engine, and the transports in front of it."""
