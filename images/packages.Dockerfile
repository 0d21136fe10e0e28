# Adds packages to an image. `sandgate image build` unpacks their wheels into `packages/` first,
# so the build needs no network and runs no package's code.
ARG BASE=sandgate/default
FROM ${BASE}
ARG SITE

USER 0
COPY packages/ ${SITE}/
# Some packages ship files that are not meant to compile, such as templates and test data.
RUN python3 -I -S -m compileall -qq -j0 "${SITE}" || true
USER 65534:65534
