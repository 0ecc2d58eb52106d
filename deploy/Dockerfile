# From the top of the checkout:
#   docker build -f deploy/Dockerfile --target server -t sherwood .

# Debian 12, or an image that is based on it.
ARG BASE_IMAGE=debian:bookworm-slim
# For the GPU trainer. Only its /usr/local/cuda is used.
ARG CUDA_IMAGE=nvidia/cuda:13.0.0-devel-ubuntu22.04

FROM ${BASE_IMAGE} AS build
WORKDIR /source
COPY scripts/lib/dependencies.sh scripts/lib/
RUN bash -ec 'source scripts/lib/dependencies.sh; need_packages "${build_packages[@]}" dpkg-dev file'
COPY . .
RUN cmake -S . -B build -G Ninja -DSHERWOOD_TESTS=OFF -DSHERWOOD_BENCHMARKS=OFF -DSHERWOOD_CUDA=OFF \
    && cmake --build build --parallel "$(nproc)" \
    && cpack --config build/CPackConfig.cmake -B packages \
    && strip build/bin/train_fm build/bin/make_click_log

FROM ${BASE_IMAGE} AS server
COPY --from=build /source/packages/sherwood_*.deb /tmp/
# The user has a fixed number, which volumes and Kubernetes go by. A new volume
# takes the owner of the folder that it covers.
RUN groupadd --gid 10001 sherwood \
    && useradd --uid 10001 --gid sherwood --home-dir /data --shell /usr/sbin/nologin sherwood \
    && apt-get update -qq \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends /tmp/sherwood_*.deb \
    && apt-get clean \
    && rm -rf /tmp/*.deb /var/lib/apt/lists/* \
    && install -d -o sherwood -g sherwood /data /checkpoints \
        /credentials/authority /credentials/server /credentials/writer /credentials/reader /credentials/follower
USER 10001:10001
# A server with no --data-dir makes its own here.
WORKDIR /data
EXPOSE 7440 9440
CMD ["sherwood-server"]

FROM server AS trainer
COPY --from=build /source/build/bin/train_fm /source/build/bin/make_click_log /usr/local/bin/

FROM ${BASE_IMAGE} AS etcd
RUN apt-get update -qq \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends etcd-server \
    && apt-get clean \
    && rm -rf /var/lib/apt/lists/* \
    && install -d -o etcd -g etcd /data
USER etcd
CMD ["etcd"]

FROM ${CUDA_IMAGE} AS cuda

FROM build AS gpu-build
# Empty builds for every GPU that Sherwood knows. One, such as 90, saves minutes.
ARG CUDA_ARCHITECTURES=
COPY --from=cuda /usr/local/cuda/ /usr/local/cuda/
RUN cmake -B build -DSHERWOOD_CUDA=ON ${CUDA_ARCHITECTURES:+"-DCMAKE_CUDA_ARCHITECTURES=$CUDA_ARCHITECTURES"} \
    && cmake --build build --parallel "$(nproc)" --target gpu_worker

# The CUDA runtime is linked in, and the driver comes from the host.
FROM trainer AS gpu-trainer
COPY --from=gpu-build /source/build/bin/gpu_worker /usr/local/bin/
