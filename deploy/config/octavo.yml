# An example, which `OCTAVO_CONFIG_DIR=deploy/config docker compose up` serves. docs/fleet.md gives
# the format. Save a change, and the server takes it up.
models:
  translate: { model: google-t5/t5-small, generation: { num_beams: 4 } }
  search: { model: intfloat/e5-small-v2, truncate: true }
