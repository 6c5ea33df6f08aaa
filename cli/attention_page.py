"""Attention maps as one HTML file that needs nothing else."""

from dataclasses import asdict
from importlib.resources import files

import jinja2

from octavo.client import Attention

_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'">
<title>Attention of {{ model }}</title>
<style>{{ style | safe }}</style>
<h1>Attention of {{ model }}</h1>
<p id="text" style="white-space: pre-wrap">{{ text }}</p>
<main></main>
<script>
{{ script | safe }}
showAttention(document.querySelector("main"), {{ reply | tojson }});
</script>
"""


def render_page(attention: Attention, text: str) -> str:
    web = files("octavo.server") / "web"
    reply = asdict(attention)
    for each in reply["maps"]:
        each["rows"], each["columns"] = each["weights"].shape
        each["weights"] = each["weights"].ravel().astype(float).round(4).tolist()
    page: jinja2.Template = jinja2.Template(_PAGE, autoescape=True)
    return page.render(
        model=attention.model,
        text=text,
        reply=reply,
        style=(web / "page.css").read_text("utf-8"),
        script=(web / "attention.js").read_text("utf-8"),
    )
