# Python and its standard library. It holds no Sandgate code: that is sent when a container starts.
# Where no registry answers, `sandgate image build` sets BASE to a minimal Debian 12 made locally.
ARG BASE=python:3.11-slim-bookworm
FROM ${BASE}

# A sandbox's root is read-only, so a module that is not compiled here is compiled on every import.
RUN python3 -m compileall -q -j0 -x '/tests?/' \
        "$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')" \
    && find / -xdev -type f -perm /6000 -exec chmod a-s {} +

# No VOLUME, here or in an image built on this one: it would be a writable folder of unbounded size.
ENV PATH=/usr/local/bin:/usr/bin:/bin LANG=C.UTF-8
USER 65534:65534
CMD ["python3"]
