"""Gives ONNX Runtime a mapping of the very file that was verified, in place of its name."""

import ctypes
import mmap
import weakref

import numpy as np

from octavo.engine.backends.cpu.library import Kernels, library_path
from octavo.engine.backends.errors import DeviceError
from octavo.engine.backends.sessions import ort, session_options
from octavo.model.manifest import WEIGHTS_FILE
from octavo.model.watched_file import WatchedFile


def map_weights(file: WatchedFile) -> mmap.mmap:
    """A page that cannot be read gives zeros and marks the file, where it would give SIGBUS."""
    try:
        weights = mmap.mmap(file.fileno(), file.size, access=mmap.ACCESS_READ)
    except OSError as error:
        raise DeviceError(
            f"{file.path} cannot be mapped into memory: {error.strerror}. It needs {file.size} "
            "bytes of address space, and a file system that can map files."
        ) from error
    if path := library_path():
        library = ctypes.CDLL(path)
        library.octavo_guard.restype = ctypes.c_void_p
        start = ctypes.c_void_p(np.frombuffer(weights, np.uint8).ctypes.data)
        flag = ctypes.byref(file.is_unreadable)
        guard = ctypes.c_void_p(library.octavo_guard(start, ctypes.c_size_t(file.size), flag))
        # It keeps the flag alive, and runs before the pages are unmapped.
        weakref.finalize(weights, lambda _: library.octavo_unguard(guard), flag).atexit = False
    return weights


def options_with(weights: mmap.mmap, kernels: Kernels) -> ort.SessionOptions:
    """The caller keeps the weights alive for as long as the session."""
    options = session_options(kernels)
    options.add_external_initializers_from_files_in_memory(
        [WEIGHTS_FILE], [weights], [len(weights)]
    )
    options.add_session_config_entry("session.use_external_initializer_file_buffers_directly", "1")
    return options
