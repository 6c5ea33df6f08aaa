"""Builds the operator library. All other packaging is in pyproject.toml."""

import os
from glob import glob

from setuptools import Extension, setup

setup(
    ext_modules=[
        Extension(
            # ONNX Runtime loads this library; Python never imports it.
            "octavo.engine.backends.cpu._kernels",
            sources=sorted(glob("engine/backends/cpu/kernels/*.cc")),
            depends=sorted(glob("engine/backends/cpu/kernels/*.h")),
            language="c++",
            # Contracting a multiply and an add would make results differ between instruction sets.
            extra_compile_args=[
                "-std=c++17",
                "-O3",
                "-g0",
                "-ffp-contract=off",
                "-fno-math-errno",
                "-fvisibility=hidden",
                # GCC 12 reports its own AVX-512 headers.
                "-Wno-uninitialized",
                "-Wno-maybe-uninitialized",
            ],
            py_limited_api=True,
            # Without a compiler Octavo still installs, and runs the operators' function bodies.
            optional=not os.environ.get("OCTAVO_REQUIRE_KERNELS"),
        )
    ],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
