"""The execution modes of a CUDA bundle."""

from typing import NamedTuple

from octavo.model.manifest import Manifest


class Mode(NamedTuple):
    name: str
    fused: bool  # it runs the graphs with fused attention
    replays: bool  # it captures decode steps as CUDA graphs

    def __str__(self) -> str:
        return self.name


STANDARD = Mode("the standard graphs", fused=False, replays=False)
MODES = (  # fastest first
    Mode("the fused graphs with replay", fused=True, replays=True),
    Mode("the fused graphs without replay", fused=True, replays=False),
    STANDARD,
)


def modes_of(manifest: Manifest) -> list[Mode]:
    has_fused, decodes = any(".fused." in name for name in manifest.file_sizes), not manifest.task
    return [mode for mode in MODES if mode.fused <= has_fused and mode.replays <= decodes]
