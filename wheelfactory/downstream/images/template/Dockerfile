# Written by `wheelfactory image`. Remove this line, and your edits are kept.
# Build it from the project's folder: docker build -f @DIR@/Dockerfile .
ARG BASE_IMAGE=@BASE_IMAGE@

# Gathers requirements and installs none. A derived image adds its files to
# /opt/image/requirements.d/ and then runs /opt/image/setup.sh.
FROM ${BASE_IMAGE} AS open
USER root
COPY @DIR@/setup.sh /opt/image/
RUN --mount=type=secret,id=ca-bundle --mount=type=secret,id=environment \
    --mount=type=secret,id=netrc,target=/root/.netrc \
    bash /opt/image/setup.sh STEP=tools MODE=@MODE@
ARG MODE=@MODE@
ARG DEVICE=@DEVICE@
ARG CUDA=@CUDA@
# In a file, since podman reuses an ENV step although the ARG in it has changed.
RUN echo "$MODE $DEVICE $CUDA" > /opt/image/defaults
ENV VIRTUAL_ENV=/opt/image/venv PATH=/opt/image/venv/bin:${PATH}
COPY @DIR@/install.py @DIR@/check.py /opt/image/
COPY @DIR@/modes/${MODE} /opt/image/modes/${MODE}
COPY @DIR@/requirements.d /opt/image/requirements.d

# Resolves everything together, installs exactly that, and imports it.
FROM open AS dependencies
# Give this a new value to resolve again although no file has changed.
ARG RESOLVED_ON=
RUN --mount=type=cache,id=uv,target=/root/.cache/uv --mount=type=ssh \
    --mount=type=secret,id=ca-bundle --mount=type=secret,id=environment \
    --mount=type=secret,id=netrc,target=/root/.netrc \
    bash /opt/image/setup.sh
COPY @DIR@/entrypoint.sh /opt/image/
COPY @DIR@/profiles /opt/image/profiles
ENTRYPOINT ["bash", "/opt/image/entrypoint.sh"]
CMD ["bash"]
WORKDIR /app

FROM dependencies AS final
COPY . /app
@CODE_STEPS@
