# wheelfactory builds the first stage, and mounts a toolchain, Python packages and the source into it.
# A copy of this file in your project's builders/ folder is used in place of this one.
#
# The later stages make a wheel by hand, with the base image's own Python and compilers.
# In the source's folder:
#
#   podman build -f Dockerfile --output dist \
#     --build-arg BASE_IMAGE=nvidia/cuda:13.0.1-cudnn-devel-ubuntu24.04 \
#     --build-arg SYSTEM_PACKAGES="g++ python3-venv python3-dev" \
#     --build-arg BUILD_REQUIRES="torch==2.11.0 setuptools wheel ninja packaging" \
#     --build-arg BUILD_ENV="TORCH_CUDA_ARCH_LIST=9.0" .
#
# For a private index or CA, add --secret id=pip.conf,src=FILE or --secret id=ca-bundle.crt,src=FILE.
ARG BASE_IMAGE=debian:bookworm-slim

FROM ${BASE_IMAGE} AS builder
USER 0
ARG SYSTEM_PACKAGES=""
RUN --mount=type=cache,id=wheelfactory-apt,target=/var/cache/apt,sharing=locked \
    --mount=type=secret,id=ca-bundle.crt \
    set -euf; \
    command -v git >/dev/null || SYSTEM_PACKAGES="git $SYSTEM_PACKAGES"; \
    ca=/tmp/ca-bundle.crt; install -m 644 /run/secrets/ca-bundle.crt $ca 2>/dev/null || ca=; \
    if [ -z "$SYSTEM_PACKAGES" ]; then :; \
    elif command -v apt-get >/dev/null; then \
      rm -f /etc/apt/apt.conf.d/docker-clean; \
      apt-get ${ca:+-o Acquire::https::CAInfo=$ca} update -q; \
      DEBIAN_FRONTEND=noninteractive apt-get ${ca:+-o Acquire::https::CAInfo=$ca} \
        install -qy --no-install-recommends $SYSTEM_PACKAGES; \
    else \
      dnf ${ca:+--setopt=sslcacert=$ca} install -y $SYSTEM_PACKAGES; \
    fi; \
    rm -f $ca

FROM builder AS compile
ARG BUILD_REQUIRES="setuptools wheel"
ARG PIP_INDEX_URL
RUN --mount=type=cache,id=wheelfactory-pip,target=/root/.cache/pip \
    --mount=type=secret,id=pip.conf,target=/etc/pip.conf \
    --mount=type=secret,id=ca-bundle.crt \
    set -euf; \
    [ ! -s /run/secrets/ca-bundle.crt ] || export PIP_CERT=/run/secrets/ca-bundle.crt; \
    python3 -m venv --system-site-packages /opt/build; \
    /opt/build/bin/pip install build $BUILD_REQUIRES
# The source comes last, so a new commit reuses every layer above.
COPY . /src
ARG BUILD_ENV=""
# The closed proxy stops a setup.py that would download a release wheel in place of compiling.
RUN set -euf; \
    env PATH="/opt/build/bin:$PATH" https_proxy=http://127.0.0.1:9 $BUILD_ENV \
      python -m build --wheel --no-isolation --skip-dependency-check --outdir /dist /src

FROM scratch AS wheel
COPY --from=compile /dist /
