"""The second door: OpenAI's API, plain JSON routes, and the playground. See docs/http.md."""
