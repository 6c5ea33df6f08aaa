"""Writes the report, and sums it up in a table."""

import json
import math

_MOST_CHARACTERS = 9000  # so that the table survives where only the end of the output is kept


def write_json(path, content):
    """A reader finds the old content or the new, and never a part of either."""
    draft = path.with_name(f".{path.name}.new")
    draft.write_text(json.dumps(_plain(content), indent=1))
    draft.replace(path)


def _plain(value):
    if isinstance(value, dict):
        return {name: _plain(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    if hasattr(value, "item"):  # a NumPy scalar
        value = value.item()
    if isinstance(value, float):  # JSON has no NaN
        return float(f"{value:.6g}") if math.isfinite(value) else str(value)
    return value


def table(report):
    parts, machine = report["parts"], report["machine"]
    lines = [f"{machine.get('gpu')}, driver {machine.get('driver')}, {machine['cpu']}"]
    for name, entry in parts.items():
        lines.append(f"{name:26}{entry['status']:8}{entry.get('seconds', 0):6.1f} s")
    for name, entry in parts.items():
        results = entry.get("results", {})
        if name.startswith("speed:") and results:
            lines += _speeds(name, results)
        if name == "cpu-replicas":
            lines += [
                f"{case}: {each['tokens_a_second']:.0f} tokens/s, "
                f"and {each['one_stream_tokens_a_second']:.0f} for one stream"
                for case, each in results.items()
                if "tokens_a_second" in each
            ]
        if name.startswith("profile:"):
            lines += _profiles(name, results)
    unpassed = {name: entry for name, entry in parts.items() if "cause" in entry}
    room = (_MOST_CHARACTERS - sum(map(len, lines)) - len(lines)) // max(1, len(unpassed))
    lines += [
        f"{name}: {why_unpassed(entry)}"[: min(room, 700)] for name, entry in unpassed.items()
    ]
    statuses = [entry["status"] for entry in parts.values()]
    counts = ", ".join(f"{statuses.count(each)} {each}" for each in sorted(set(statuses)))
    return "\n".join([*lines, f"{counts}, in {report['seconds']:.0f} s"])


def why_unpassed(entry):
    results = entry.get("results", {})
    if found := results.get("first difference", {}).get("summary"):
        return f"{found}. Failed: {entry['cause']}"
    errors = [record["error"] for record in results.values() if "error" in record]
    if entry["cause"].startswith("it "):  # the process itself failed
        errors = [entry.get("output", "")]
    last_lines = errors[0].strip().splitlines()[-2:] if errors else []
    last_lines += entry.get("stack", [])[:2]
    return " | ".join([entry["cause"][:200], *(line.strip() for line in last_lines)])


def _speeds(name, results):
    columns = {
        "tokens_a_second": ("tok/s", 1, 0),
        "peer_tokens_a_second": ("peer", 1, 0),
        "ratio": ("ratio", 1, 2),
        "target": ("target", 1, 0),
        "engine_tokens_a_second": ("engine", 1, 0),
        "median_first_token_seconds": ("first ms", 1000, 1),
        "worst_first_token_seconds": ("worst ms", 1000, 1),
        "peer_first_token_seconds": ("peer ms", 1000, 1),
        "idle_share": ("idle %", 100, 0),
    }
    lines = [f"{name:16}" + "".join(f"{title:>9}" for title, *_ in columns.values())]
    for cell, record in results.items():
        if record.keys() & columns.keys():
            figures = (
                "-" if record.get(key) is None else f"{record[key] * scale:.{digits}f}"
                for key, (_, scale, digits) in columns.items()
            )
            lines.append(f"{cell:16}" + "".join(f"{figure:>9}" for figure in figures))
    return lines


def _profiles(name, results):
    return [
        f"{name} {step}: {record['launches']:.0f} launches in {record['device_us']:.0f} us; host "
        + ", ".join(f"{what} {us:.0f}" for what, us in record["host_us"].items())
        for step, record in results.items()
        if "launches" in record
    ]
