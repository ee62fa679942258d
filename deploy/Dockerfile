# From the top of the checkout:  docker build -f deploy/Dockerfile -t topowatch .
FROM python:3.11-slim-bookworm AS build
COPY . /source
RUN python -m venv /opt/topowatch \
    && /opt/topowatch/bin/pip install --no-cache-dir --constraint /source/constraints.txt \
        --requirement /source/deploy/requirements.txt \
    && /opt/topowatch/bin/pip install --no-cache-dir --no-deps /source

FROM python:3.11-slim-bookworm
RUN groupadd --gid 9470 topowatch \
    && useradd --uid 9470 --gid 9470 --no-create-home --shell /usr/sbin/nologin topowatch \
    && install --directory --owner 9470 --group 9470 --mode 0700 /var/lib/topowatch /var/cache/topowatch
COPY --from=build /opt/topowatch /opt/topowatch
ENV PATH=/opt/topowatch/bin:$PATH NUMBA_CACHE_DIR=/var/cache/topowatch
USER 9470:9470
# The journal and the compiled kernels. With these and /tmp, the rest can be read-only.
VOLUME ["/var/lib/topowatch", "/var/cache/topowatch"]
EXPOSE 9470
HEALTHCHECK --start-period=30s \
    CMD ["python", "-c", "import urllib.request as r; r.build_opener(r.ProxyHandler({})).open('http://127.0.0.1:9470/healthz', timeout=10)"]
ENTRYPOINT ["topowatch"]
CMD ["serve", "--config", "/etc/topowatch/topowatch.toml", "--state-dir", "/var/lib/topowatch", "--http", "0.0.0.0:9470"]
