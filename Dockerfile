# Targets: cpu (the default), speech, gpu, torch, baked and baked-gpu. docs/deployment.md describes them.
#
# Behind a private index, pass pip's settings and its authority's certificates as build secrets:
#   --secret id=pip,src=pip.conf --secret id=ca,src=ca-certificates.crt

# Any Debian with Python 3.11 or later and its venv module.
ARG BASE=docker.io/library/python:3.11-slim-bookworm

FROM ${BASE} AS wheel
RUN apt-get update && apt-get install --yes --no-install-recommends g++
RUN python3 -m venv /opt/tools && python3 -m venv --without-pip /opt/octavo
COPY deploy/with-index /usr/local/bin/
ENV OCTAVO_REQUIRE_KERNELS=1 PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 \
    PATH=/opt/tools/bin:$PATH
COPY . /source
RUN --mount=type=secret,id=pip --mount=type=secret,id=ca \
    with-index pip wheel --no-deps --wheel-dir /wheel /source

FROM wheel AS cpu-packages
RUN --mount=type=secret,id=pip --mount=type=secret,id=ca \
    with-index pip --python /opt/octavo install "$(echo /wheel/*.whl)[cpu,tracing]"
# Dependencies ship their own tests, debug symbols and model converters, which Octavo never loads.
# ONNX Runtime also ships a second copy of itself, for programs in C.
RUN cd /opt/octavo/lib/*/site-packages \
    && find . -type d -name tests -prune -exec rm -r {} + \
    && rm -r onnx/backend/test onnxruntime/quantization onnxruntime/tools onnxruntime/transformers \
    && rm -f onnxruntime/capi/libonnxruntime.so* \
    && find aiohttp frozenlist hf_xet multidict propcache sentencex tokenizers uvloop yaml \
        -name '*.so' -exec strip --strip-unneeded {} +

FROM wheel AS gpu-packages
RUN --mount=type=secret,id=pip --mount=type=secret,id=ca \
    with-index pip --python /opt/octavo install "$(echo /wheel/*.whl)[gpu,speech,tracing]"

FROM cpu-packages AS speech-packages
RUN --mount=type=secret,id=pip --mount=type=secret,id=ca \
    with-index pip --python /opt/octavo install "$(echo /wheel/*.whl)[speech]"

FROM cpu-packages AS torch-packages
ARG TORCH=torch==2.13.0
RUN --mount=type=secret,id=pip --mount=type=secret,id=ca \
    with-index pip --python /opt/octavo install "$TORCH" "$(echo /wheel/*.whl)[train]"

FROM ${BASE} AS runtime
# Docker gives a new volume the owner of the folder that it covers.
RUN useradd --uid 10001 --user-group --create-home --home-dir /models octavo
ENV PATH=/opt/octavo/bin:$PATH \
    OCTAVO_HOST=0.0.0.0 \
    OCTAVO_CACHE_DIR=/models/bundles \
    HF_HOME=/models/huggingface
# By number, so that Kubernetes can tell that it is not root.
USER 10001:10001
WORKDIR /models
VOLUME /models
EXPOSE 50051 8000
COPY --chmod=644 deploy/health_check.py /opt/
# The first start downloads and exports the model.
HEALTHCHECK --interval=10s --timeout=5s --start-period=15m CMD ["python", "-I", "/opt/health_check.py"]
# With no shell in between, the server is process 1 and gets SIGTERM itself.
ENTRYPOINT ["octavo"]
CMD ["serve"]

FROM runtime AS cpu
COPY --from=cpu-packages /opt/octavo /opt/octavo

FROM runtime AS speech
COPY --from=speech-packages /opt/octavo /opt/octavo

# CUDA's libraries come from pip. The host supplies only its driver.
FROM runtime AS gpu
COPY --from=gpu-packages /opt/octavo /opt/octavo
ENV OCTAVO_DEVICE=cuda NVIDIA_DRIVER_CAPABILITIES=compute,utility

FROM runtime AS torch
COPY --from=torch-packages /opt/octavo /opt/octavo

# These two take --build-context bundle=FOLDER. For a config file's models, set OCTAVO_MODELS to "".
FROM cpu AS baked
COPY --from=bundle --chown=10001:10001 / /bundle
ENV OCTAVO_MODELS=/bundle HF_HUB_OFFLINE=1

FROM gpu AS baked-gpu
COPY --from=bundle --chown=10001:10001 / /bundle
ENV OCTAVO_MODELS=/bundle HF_HUB_OFFLINE=1

FROM cpu
