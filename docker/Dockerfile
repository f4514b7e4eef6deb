# From the top of the checkout:
#   docker build -f docker/Dockerfile -t feinv .
#   docker run --rm -u "$(id -u)" -v "$PWD:/data" feinv feinv init heat job
#   docker run --rm -u "$(id -u)" -v "$PWD:/data" feinv mpiexec -n 2 feinv run job/problem.toml --out result
ARG BASE=debian:bookworm-slim
FROM ${BASE}

# ./run needs pip only to fetch micromamba.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates python3-pip \
    && rm -rf /var/lib/apt/lists/*

ENV FEINV_ENV=/opt/environment
COPY run environment.yml pyproject.toml README.md LICENSE /opt/feinv/
COPY feinv /opt/feinv/feinv
RUN HOME=/tmp/build /opt/feinv/run feinv info && rm -rf /tmp/build

# Any user can then write the caches of compiled forms.
ENV HOME=/tmp
WORKDIR /data
ENTRYPOINT ["/opt/feinv/run"]
CMD ["feinv", "--help"]
