# The official postgres image with wal2cdc and the relay, or the relay alone.
# This file is untested; the scripts that it calls are tested.
#   docker build -f pgrx-config/Dockerfile --build-arg PG=17 -t wal2cdc .
#   docker build -f pgrx-config/Dockerfile --target relay -t wal2cdc-relay .
ARG PG=17

FROM rust:1.95-bookworm AS rust

FROM rust AS build-relay
WORKDIR /wal2cdc
COPY . .
RUN pgrx-config/setup.sh relay && make install-relay DESTDIR=/installed

FROM debian:bookworm-slim AS relay
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates libssl3 zlib1g \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --create-home --home-dir /var/lib/wal2cdc wal2cdc
COPY --from=build-relay /installed /
# A number, so that Kubernetes can tell that it is not root.
USER 10001
WORKDIR /var/lib/wal2cdc
VOLUME /var/lib/wal2cdc
ENTRYPOINT ["wal2cdc-relay"]
CMD ["run", "/etc/wal2cdc/relay.json"]

FROM postgres:$PG-bookworm AS build
COPY --from=rust /usr/local/cargo /usr/local/cargo
COPY --from=rust /usr/local/rustup /usr/local/rustup
ENV CARGO_HOME=/usr/local/cargo RUSTUP_HOME=/usr/local/rustup
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates make "postgresql-server-dev-$PG_MAJOR"
WORKDIR /wal2cdc
COPY . .
RUN make setup install PG="$PG_MAJOR" DESTDIR=/installed && PG="$PG_MAJOR" pgrx-config/settings.sh >/settings.conf

FROM postgres:$PG-bookworm
COPY --from=build /installed /
COPY --from=build-relay /installed /
# initdb starts each new cluster from this sample.
RUN --mount=from=build,source=/settings.conf,target=/settings.conf \
    cat /settings.conf >>"/usr/share/postgresql/$PG_MAJOR/postgresql.conf.sample"
