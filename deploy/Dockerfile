# From the repository's root: docker build -f deploy/Dockerfile -t fangate .

FROM debian:12-slim AS build
WORKDIR /src
COPY . .
# To serve models, put ONNX Runtime's include/ and lib/ in a folder here, and name that folder.
ARG ONNXRUNTIME=none
RUN ./build.sh && strip build/fangate \
 && mkdir /libraries && { [ ! -d build/lib ] || cp -rL build/lib/fangate /libraries; }

FROM debian:12-slim
# The libraries that local devices load on first use. A plain proxy needs none of them.
ARG DEVICE_PACKAGES="libhwloc15 libopenblas0-pthread"
RUN apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates libc-ares2 libevent-core-2.1-7 \
        libnghttp2-14 libssl3 libyaml-0-2 zlib1g $DEVICE_PACKAGES \
 && rm -rf /var/lib/apt/lists/*
COPY --from=build /src/build/fangate /usr/bin/fangate
COPY --from=build /libraries /usr/lib
# This configuration has no auth, so it listens on loopback unless FANGATE_ADDRESS is set.
COPY gateway.conf /etc/fangate/gateway.conf
# The user is numeric, so that Kubernetes can verify that it is not root.
USER 65532:65532
EXPOSE 8080
ENTRYPOINT ["/usr/bin/fangate"]
