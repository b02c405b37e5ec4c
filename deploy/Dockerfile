# From the repository's root: docker build -f deploy/Dockerfile -t spot-expander:0.1.0 .
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo install --locked --path . --root /out

FROM debian:bookworm-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/bin/spot-expander /usr/local/bin/
USER 65532:65532
ENTRYPOINT ["spot-expander"]
