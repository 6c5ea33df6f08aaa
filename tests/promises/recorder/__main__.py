"""Takes the release's source, the folder that it is installed in, and the folder to write."""

import shutil
import sys
import tempfile
import zipfile
from importlib import import_module
from pathlib import Path

from .. import internals
from ..calling import call_blocking
from ..chart import chart_values
from ..comparing import assert_answers_kept
from ..observing import metrics_of, output_of, reply_to
from ..release import KEY, Release, serve
from ..signatures import PUBLIC_MODULES, public_names
from . import usage
from .bundles import export_bundles
from .flags import record_flags
from .training import record_training


def record_wire(release, source, site):
    (release.folder / "proto/v1").mkdir(parents=True)
    for path in (source / "proto/v1").glob("*.proto"):
        shutil.copy(path, release.folder / "proto/v1")
    with zipfile.ZipFile(release.folder / "client.zip", "w") as archive:
        paths = [p for part in ("client", "proto") for p in (site / "octavo" / part).rglob("*.py")]
        files = {str(path.relative_to(site)): path.read_bytes() for path in sorted(paths)}
        # As regular packages, these hide the installed ones.
        for name, code in (
            {"octavo/__init__.py": "", "octavo/proto/__init__.py": ""} | files
        ).items():
            archive.writestr(zipfile.ZipInfo(name), code, zipfile.ZIP_DEFLATED)


def record_serving(release, bundles, scratch):
    def answered(entries, ask):
        return {name: entry | {"answer": ask(entry)} for name, entry in entries.items()}

    def call(entry):
        return call_blocking(server.address, KEY, {"": entry})[""]

    with serve(bundles) as server:
        answers, calls = answered(usage.ANSWERS, call), answered(usage.CALLS, call)
        routes = answered(usage.REQUESTS, lambda request: reply_to(server, request))
        commands = answered(usage.COMMANDS, lambda command: output_of(server, command, scratch))
        release.write("metrics", metrics_of(server))
    for name, entry in (answers | calls).items():
        assert entry["answer"] and all(entry["answer"]), f"{name} has an empty answer"
        assert ("refused" in entry["answer"]) == name.startswith("refusal"), (name, entry)
    for name, entry in routes.items():
        assert (entry["answer"]["status"] != 200) == name.startswith("refusal"), (name, entry)
    asked = {entry["path"].replace("models/t5-fp32", "models/{model}") for entry in routes.values()}
    missing = routes["openapi"]["answer"]["routes"].keys() - asked
    assert not missing, f"Add requests for {missing} to usage.py"
    recorded = {"answers": answers, "calls": calls, "routes": routes, "commands": commands}
    for name, entries in recorded.items():
        release.write(name, entries)
    # A near tie would come out the other way under other arithmetic, here or on another CPU.
    for kernels in ("portable", "off"):
        with serve(bundles, "--kernels", kernels) as server:
            assert_answers_kept(
                answers | calls, call_blocking(server.address, KEY, answers | calls)
            )


def main(source, site, folder):
    for module in (*PUBLIC_MODULES, "octavo.cli.main"):
        assert Path(import_module(module).__file__).is_relative_to(site), module
    folder.mkdir()
    release = Release(folder)
    release.write("python", public_names())
    release.write("errors", internals.error_statuses())
    release.write("chart", chart_values(source))
    record_flags(release, site)
    record_wire(release, source, site)
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        release.pack("bundles", export_bundles(scratch))
        record_serving(release, release.unpack("bundles", scratch / "served"), scratch)
        record_training(release, scratch)


if __name__ == "__main__":
    main(*(Path(argument).resolve() for argument in sys.argv[1:]))
