# These commands have been run in a clean Debian root, but not by a Docker engine.
#
#   docker build --file deploy/Dockerfile --tag sampan .
#   docker run --publish 8080:8080 --env SAMPAN_API_KEY --volume "$PWD/model:/mnt/models" sampan

FROM rust:1.100-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path crates/sampan-cli --root /usr/local && strip /usr/local/bin/sampan

FROM debian:bookworm-slim
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* && useradd --create-home --uid 1000 sampan
COPY --from=build /usr/local/bin/sampan /usr/local/bin/
USER 1000
EXPOSE 8080
ENTRYPOINT ["sampan"]
CMD ["serve", "model=/mnt/models", "--host", "0.0.0.0", "--port", "8080"]
