# On a tag such as v0.1.0, pushes one image for amd64 and arm64, and publishes binaries. Set the variables IMAGE
# (HOST/PATH/spot-expander) and REGISTRY_USER, and the secret REGISTRY_TOKEN.
name: release
on:
  push:
    tags: [v*]
permissions:
  contents: read
env:
  IMAGE: ${{ vars.IMAGE }}
  REGISTRY_USER: ${{ vars.REGISTRY_USER }}
jobs:
  # Each on its own kind of machine: under emulation the cloud SDKs take hours.
  build:
    strategy:
      matrix:
        include:
          - { arch: amd64, runner: ubuntu-24.04 }
          - { arch: arm64, runner: ubuntu-24.04-arm }
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - env:
          ARCH: ${{ matrix.arch }}
          REGISTRY_TOKEN: ${{ secrets.REGISTRY_TOKEN }}
        run: |
          version=${GITHUB_REF_NAME#v}
          docker build -f deploy/Dockerfile -t "$IMAGE:$version-$ARCH" .
          test "$(docker run --rm --read-only "$IMAGE:$version-$ARCH" --version)" = "spot-expander $version"
          docker login "${IMAGE%%/*}" --username "$REGISTRY_USER" --password-stdin <<<"$REGISTRY_TOKEN"
          docker push "$IMAGE:$version-$ARCH"
  join:
    needs: build
    runs-on: ubuntu-24.04
    steps:
      - env:
          REGISTRY_TOKEN: ${{ secrets.REGISTRY_TOKEN }}
        run: |
          version=${GITHUB_REF_NAME#v}
          docker login "${IMAGE%%/*}" --username "$REGISTRY_USER" --password-stdin <<<"$REGISTRY_TOKEN"
          docker buildx imagetools create --tag "$IMAGE:$version" "$IMAGE:$version-"{amd64,arm64}
  # For the commands that run on a laptop.
  binaries:
    strategy:
      matrix:
        include:
          - { name: linux-amd64, runner: ubuntu-22.04 }
          - { name: linux-arm64, runner: ubuntu-22.04-arm }
          - { name: darwin-arm64, runner: macos-15 }
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - env:
          NAME: ${{ matrix.name }}
        run: |
          rustup toolchain install 1.95 --profile minimal
          cargo +1.95 build --locked --release
          test "$(target/release/spot-expander --version)" = "spot-expander ${GITHUB_REF_NAME#v}"
          tar -czf "spot-expander-$NAME.tar.gz" LICENSE -C target/release spot-expander
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.name }}
          path: spot-expander-*.tar.gz
  release:
    needs: [binaries, join]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - env:
          GH_TOKEN: ${{ github.token }}
        run: |
          sha256sum ./*.tar.gz >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --generate-notes ./*.tar.gz SHA256SUMS
