"""The promises of docs/compatibility.md, checked against what each release recorded."""
