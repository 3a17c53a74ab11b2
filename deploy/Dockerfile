# From the repository's root: docker build -f deploy/Dockerfile -t dicomnode:cpu .
FROM python:3.11-slim-bookworm AS build
COPY . /source
RUN python -m venv /opt/dicomnode && /opt/dicomnode/bin/pip install --no-cache-dir /source

FROM python:3.11-slim-bookworm
RUN useradd --system --uid 10001 --home-dir /var/lib/dicomnode dicomnode \
    && install --directory --owner dicomnode --mode 700 /var/lib/dicomnode
COPY --from=build /opt/dicomnode /opt/dicomnode
ENV PATH=/opt/dicomnode/bin:$PATH DICOMNODE_DATA_DIR=/var/lib/dicomnode
USER 10001
VOLUME /var/lib/dicomnode
EXPOSE 11112 8112
# Whether the page's port is open, which works with and without TLS.
HEALTHCHECK --start-period=60s CMD ["python", "-c", "import socket; socket.create_connection(('127.0.0.1', 8112), 5)"]
ENTRYPOINT ["dicomnode"]
CMD ["serve", "--config", "/etc/dicomnode/dicomnode.toml"]
