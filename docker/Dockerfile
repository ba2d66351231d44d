# Build from the repository's root: docker build -f docker/Dockerfile .
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY Cargo.toml Cargo.lock ./
COPY src src
RUN cargo build --release --locked

FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates && rm -rf /var/lib/apt/lists/*
COPY --from=build /src/target/release/rowferry /usr/local/bin/rowferry
USER nobody
EXPOSE 8083
ENTRYPOINT ["rowferry"]
CMD ["run"]
