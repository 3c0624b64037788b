# From the repository's root: docker build -f deploy/Dockerfile -t callup .
ARG BASE=python:3.15-slim-bookworm

FROM ${BASE} AS build
WORKDIR /source
COPY . .
# The `services` extra omits the package clients that only `callup start` needs.
RUN python3 -m venv /opt/callup \
    && /opt/callup/bin/pip install --no-cache-dir --constraint constraints.txt '.[services]' \
    && /opt/callup/bin/pip uninstall --yes setuptools pip

FROM ${BASE}
COPY --from=build /opt/callup /opt/callup
ENV PATH=/opt/callup/bin:$PATH CALLUP_HOST=0.0.0.0 HOME=/tmp PYTHONUNBUFFERED=1
# By default glibc keeps freed memory in a separate arena for each of Motor's threads.
ENV MALLOC_ARENA_MAX=1
USER 10001:10001
EXPOSE 8000
ENTRYPOINT ["callup"]
CMD ["--help"]
