"""The HTTP transport: probes and metrics, OpenAI's API, the JSON routes and the playground."""
