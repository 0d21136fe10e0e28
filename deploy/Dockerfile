# The controller's and the worker's images. Build from the checkout's root:
#   docker build -f deploy/Dockerfile --target worker -t sandgate/worker .
ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS build
COPY . /source
RUN python3 -m venv /opt/sandgate \
    && /opt/sandgate/bin/pip install --no-cache-dir --constraint /source/requirements.lock /source

FROM ${BASE} AS sandgate
COPY --from=build /opt/sandgate /opt/sandgate
ENV PATH=/opt/sandgate/bin:$PATH
ENTRYPOINT ["sandgate"]

FROM sandgate AS controller
RUN useradd --system --uid 10001 sandgate && install -d -o sandgate -m 700 /data
USER sandgate
ENV SANDGATE_HOME=/data SANDGATE_HOST=0.0.0.0 SANDGATE_PORT=8470
EXPOSE 8470
HEALTHCHECK --interval=5s --start-period=30s CMD ["python3", "-c", \
    "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8470/health/live')"]
CMD ["serve"]

# It runs as root, the owner of the engine's socket. Whoever holds that socket is root anyway.
FROM sandgate AS worker
CMD ["worker"]
