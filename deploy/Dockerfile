# From the repository's root: docker build -f deploy/Dockerfile -t fangate .

FROM debian:12-slim AS build
WORKDIR /src
COPY . .
RUN ./build.sh && strip build/fangate

FROM debian:12-slim
# What local devices load when first used. A plain proxy needs none of it.
ARG DEVICE_PACKAGES="libhwloc15 libopenblas0-pthread"
RUN apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates libc-ares2 libevent-core-2.1-7 \
        libnghttp2-14 libssl3 libyaml-0-2 zlib1g $DEVICE_PACKAGES \
 && rm -rf /var/lib/apt/lists/*
COPY --from=build /src/build/fangate /usr/bin/fangate
# It has no auth, and so listens on loopback until it is replaced or FANGATE_ADDRESS is set.
COPY gateway.conf /etc/fangate/gateway.conf
# By number, so that Kubernetes can tell that it is not root.
USER 65532:65532
EXPOSE 8080
ENTRYPOINT ["/usr/bin/fangate"]
