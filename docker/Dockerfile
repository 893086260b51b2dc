# From the repository's root:
#   docker build -f docker/Dockerfile --target gpu -t odqs:gpu .
#   docker build -f docker/Dockerfile --target cpu -t odqs:cpu .
# Ray wants one Python, down to the patch, on every node. So a cluster runs a single image.

ARG VLLM_VERSION=0.35.0

FROM scratch AS source
COPY pyproject.toml constraints.txt README.md LICENSE /
COPY odqs /odqs
COPY workers /workers
COPY pipelines /pipelines


FROM python:3.11-slim-bookworm AS cpu
# The sandbox that grades code loads libseccomp.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libseccomp2 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 2000 --gid 0 --create-home odqs \
    && install -d -o 2000 -g 0 /data /data/runs /data/cache
# uv can pick the CPU build of torch. The default build brings gigabytes of CUDA.
RUN --mount=from=source,target=/source,rw \
    pip install --no-cache-dir uv \
    && uv pip install --system --no-cache --compile-bytecode --torch-backend cpu \
        --constraint /source/constraints.txt "/source[local,s3,gcs]"
ENV HF_HOME=/data/cache/huggingface RAY_USAGE_STATS_ENABLED=0
WORKDIR /data
# By number, or Kubernetes cannot tell that it is not root.
USER 2000:0
CMD ["odqs", "--help"]


# The base is built for CUDA 13, so the host needs NVIDIA's driver 580 or later.
FROM vllm/vllm-openai:v${VLLM_VERSION} AS gpu
ARG VLLM_VERSION
# KubeRay's submitter calls `python`. The base lets group 0, which is this user's, add accounts.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libseccomp2 python-is-python3 \
    && rm -rf /var/lib/apt/lists/* \
    && chmod g-w /etc/passwd /etc/group \
    && install -d -o 2000 -g 0 /data /data/runs /data/cache
# vLLM has pins of its own, so only two of ours apply: Ray's, which the RayJob names, and that of
# s3fs, which would otherwise fall back to 0.4 to suit the newest boto3. Naming vLLM and boto3,
# which the base has, keeps what they depend on at versions that they accept.
RUN --mount=from=source,target=/source,rw \
    uv pip install --system --no-cache "/source[train,s3,gcs]" "vllm==${VLLM_VERSION}" boto3 \
        $(grep -E '^(ray|s3fs)==' /source/constraints.txt)
ENV HF_HOME=/data/cache/huggingface VLLM_CACHE_ROOT=/data/cache/vllm RAY_USAGE_STATS_ENABLED=0
WORKDIR /data
# The base's own unprivileged user, `vllm`.
USER 2000:0
# The base would run `vllm serve`.
ENTRYPOINT []
CMD ["odqs", "--help"]
