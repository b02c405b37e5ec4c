# From the repository's root: docker build -f deploy/Dockerfile -t spot-expander:0.1.0 .
FROM rust:1.95-bookworm AS build
# One cloud builds several times faster: --build-arg CLOUDS=aws
ARG CLOUDS=aws,azure,gcp
WORKDIR /src
COPY . .
RUN cargo install --locked --path . --root /out/usr --no-track --no-default-features --features "$CLOUDS"
# A scratch folder for `demo`, the C library that it links to, and the roots that the clouds'
# certificates lead to.
RUN mkdir -m 1777 /out/tmp && ldd /out/usr/bin/spot-expander | grep -o '/[^ ]*' \
    | xargs cp --parents --dereference --target-directory /out /etc/ssl/certs/ca-certificates.crt

FROM scratch
COPY --from=build /out /
ENV PATH=/usr/bin
USER 65532:65532
ENTRYPOINT ["spot-expander"]
