# Any image with a shell, and CPython 3.11 or newer as `python`.
ARG BASE_IMAGE=python:3.13-slim

FROM ${BASE_IMAGE} AS dependencies
# `wheels/` is optional. With it the build needs no network, and no pip in the base image.
COPY requirements.lock wheel[s] /build/
RUN cd /build && pip="-m pip" && \
    if [ -f pip-*.whl ]; then pip="$(echo pip-*.whl)/pip"; export PIP_NO_INDEX=1 PIP_FIND_LINKS=/build; fi && \
    python $pip install --no-cache-dir --disable-pip-version-check --root-user-action=ignore \
        --require-hashes --only-binary=:all: --no-deps --target /opt/dependencies -r requirements.lock

# A stage of its own, so that the wheels reach no layer of the image.
FROM ${BASE_IMAGE} AS source
COPY . /opt/servers/linstor_scheduler
RUN cd /opt/servers/linstor_scheduler && rm -rf wheels requirements.lock && \
    python -m compileall -q --invalidation-mode unchecked-hash . && chmod -R a+rX .

FROM ${BASE_IMAGE}
ENV PYTHONPATH=/opt/servers:/opt/dependencies PYTHONUNBUFFERED=1
COPY --from=dependencies /opt/dependencies /opt/dependencies
COPY --from=source /opt/servers /opt/servers
# The import fails the build if the lock lacks a package. It also compiles what the servers use of the standard
# library, which slim images ship as source only and a read-only root could never cache.
RUN for server in admission extender; do \
        program=/usr/local/bin/linstor-scheduler-$server && \
        printf '#!/bin/sh\nexec python -m linstor_scheduler.%s "$@"\n' $server > $program && chmod 755 $program || exit; \
    done && \
    python -c "import linstor_scheduler.admission.main, linstor_scheduler.extender.main"
USER 65532:65532
