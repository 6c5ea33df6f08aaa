"""The table and the chart of docs/performance.md."""

from dataclasses import dataclass
from pathlib import Path
from statistics import median

from matplotlib.figure import Figure

from benchmarks.limits import measure_peaks
from octavo.engine.backends.cores import usable_cores

PEER_NAMES = {
    "ctranslate2": "CTranslate2",
    "openvino": "OpenVINO",
    "llama_cpp": "llama.cpp",
    "faster_whisper": "faster-whisper",
}


@dataclass(frozen=True)
class Row:
    name: str
    peer: str
    unit: str
    ours: float
    theirs: float
    ratios: list[float]  # by round
    limit: float | None
    quality: list[str]
    megabytes: tuple[float, float]

    def cells(self) -> dict[str, str]:
        ratios = self.ratios
        return {
            "Workload": f"`{self.name}`",
            "Octavo": f"{_figure(self.ours)} {self.unit}",
            "Peer": f"{self.peer} {_figure(self.theirs)}",
            "Ratio (range)": f"**{median(ratios):.2f}** ({min(ratios):.2f} to {max(ratios):.2f})",
            "Share of the limit": f"{self.ours / self.limit:.0%}" if self.limit else "",
            "Quality: Octavo, peer, fp32": ", ".join(self.quality),
            "Peak MB: Octavo, peer": ", ".join(f"{size:.0f}" for size in self.megabytes),
        }


def print_table(rows: list[Row], rounds: int) -> None:
    cpu = Path("/proc/cpuinfo").read_text().split("model name")[-1].splitlines()[0].strip("\t :")
    operations, reading = measure_peaks("auto")
    print(
        f"\n{usable_cores()} cores of {cpu}, which peak at {operations / 1e9:.0f} int8 GOP/s and "
        f"read {reading / 1e9:.0f} GB/s from memory; medians of {rounds} rounds taken in turn\n"
    )
    header = rows[0].cells()
    for cells in (header, ["---"] * len(header), *(row.cells().values() for row in rows)):
        print("| " + " | ".join(cells) + " |")


def draw(rows: list[Row], path: Path) -> None:
    figure = Figure(figsize=(7, 1 + 0.3 * len(rows)), layout="constrained")
    axes = figure.subplots()
    middles = [median(row.ratios) for row in rows]
    ranges = [
        [middle - min(row.ratios) for middle, row in zip(middles, rows, strict=True)],
        [max(row.ratios) - middle for middle, row in zip(middles, rows, strict=True)],
    ]
    bars = axes.barh(
        [f"{row.name}, {row.peer}" for row in rows], middles, xerr=ranges, color="#4878a8"
    )
    axes.bar_label(bars, fmt="%.2f", padding=4)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xlabel("Times the peer: the median and the range of the rounds")
    axes.invert_yaxis()
    axes.margins(x=0.1, y=0.02)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=120)


def _figure(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:#.3g}"
