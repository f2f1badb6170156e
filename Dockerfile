# docker build --target cpu .    (the default)
# docker build --target cuda .
FROM python:3.11-slim AS build-cpu
WORKDIR /src
COPY . .
RUN python -m venv /opt/gradwire \
    && /opt/gradwire/bin/pip install --no-cache-dir --constraint constraints.txt ".[server]"

# The CUDA libraries come as wheels, and the driver from the host.
FROM build-cpu AS build-cuda
RUN /opt/gradwire/bin/pip install --no-cache-dir --constraint constraints.txt ".[cuda]"

FROM python:3.11-slim AS runtime
RUN useradd --uid 10001 gradwire && install -d -o gradwire /var/cache/gradwire
ENV PATH=/opt/gradwire/bin:$PATH NUMBA_CACHE_DIR=/var/cache/gradwire GRADWIRE_HOST=0.0.0.0
USER 10001
EXPOSE 8000
CMD ["gradwire", "serve"]

FROM runtime AS cuda
COPY --from=build-cuda /opt/gradwire /opt/gradwire
ENV GRADWIRE_DEVICE=cuda CUPY_CACHE_DIR=/var/cache/gradwire/cupy
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility

FROM runtime AS cpu
COPY --from=build-cpu /opt/gradwire /opt/gradwire
