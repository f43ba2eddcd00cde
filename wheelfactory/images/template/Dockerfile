# Written by `wheelfactory image`. Remove this line, and your edits are kept.
# Build it from the project's folder: docker build -f @DIR@/Dockerfile .
ARG BASE_IMAGE=@BASE_IMAGE@

FROM ${BASE_IMAGE} AS tools
USER root
COPY @DIR@/setup.sh /opt/image/
ARG MODE=@MODE@
@SYSTEM_STEPS@
RUN --mount=type=secret,id=ca-bundle --mount=type=secret,id=environment \
    --mount=type=secret,id=netrc,target=/root/.netrc \
    bash /opt/image/setup.sh STEP=tools
ARG DEVICE=@DEVICE@
ARG CUDA=@CUDA@
ARG VARIANT=@VARIANT@
# In a file, since podman reuses an ENV step although the ARG in it has changed.
RUN echo "$MODE $DEVICE $CUDA $VARIANT" > /opt/image/defaults
ENV VIRTUAL_ENV=/opt/image/venv PATH=/opt/image/venv/bin:${PATH}:/opt/image/venv/cuda/bin
COPY @DIR@/install.py @DIR@/check.py /opt/image/
COPY @DIR@/requirements.d /opt/image/requirements.d

# Has the plan, and installs nothing. A derived image adds its files to
# /opt/image/requirements.d/ and then runs /opt/image/setup.sh.
FROM tools AS open
ARG MODE=@MODE@
COPY @DIR@/modes/${MODE} /opt/image/modes/${MODE}

# Installs exactly the plan's files, and imports them.
FROM tools AS dependencies
ARG MODE=@MODE@
ARG DEVICE=@DEVICE@
COPY @DIR@/modes/${MODE}/${DEVICE}-*.json /opt/image/modes/${MODE}/
# Give this a new value to take newer public packages than the plan's. Pinned mode does not.
ARG RESOLVED_ON=
RUN --mount=type=cache,id=uv,target=/root/.cache/uv --mount=type=ssh \
    --mount=type=bind,source=@DIR@/modes/${MODE}/files,target=/opt/image/modes/${MODE}/files \
    --mount=type=secret,id=ca-bundle --mount=type=secret,id=environment \
    --mount=type=secret,id=netrc,target=/root/.netrc \
    bash /opt/image/setup.sh
COPY @DIR@/entrypoint.sh /opt/image/
COPY @DIR@/profiles /opt/image/profiles
ENTRYPOINT ["bash", "/opt/image/entrypoint.sh"]
CMD ["bash"]
WORKDIR /app
@USER_STEPS@

@CODE_STEPS@
