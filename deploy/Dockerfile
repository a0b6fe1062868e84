# From the repository's root: docker build -f deploy/Dockerfile -t localhost/rocecap:dev .

# Both stages use one Debian release, since the binary links against its C library.
ARG DEBIAN=trixie

FROM docker.io/library/golang:1.26-${DEBIAN} AS build
RUN apt-get update && apt-get install --yes --no-install-recommends libibverbs-dev
# The image forbids this by default, and its Go may be a patch behind go.mod.
ENV GOTOOLCHAIN=auto
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN make build && make install DESTDIR=/out PREFIX=/usr

FROM docker.io/library/debian:${DEBIAN}-slim
LABEL org.opencontainers.image.title="rocecap" org.opencontainers.image.description="A flight recorder for RoCE"
# libibverbs is loaded at run time, and finds no device without its provider. The certificates are for a fleet's TLS.
RUN apt-get update \
 && apt-get install --yes --no-install-recommends libibverbs1 ibverbs-providers ca-certificates \
 && rm -rf /var/lib/apt/lists/*
COPY --from=build /out/usr/bin/rocecap /usr/bin/rocecap
COPY examples/config.yaml /etc/rocecap/config.yaml
RUN rocecap version --json | grep '"verbs": *true' \
 || { echo 'rocecap was built without verbs, so it could not capture on a hardware NIC' >&2; exit 1; }
ENTRYPOINT ["/usr/bin/rocecap"]
CMD ["run", "-c", "/etc/rocecap/config.yaml"]
