FROM python:3.11-slim AS build
WORKDIR /src
COPY . .
RUN python -m venv /opt/gradwire \
    && /opt/gradwire/bin/pip install --no-cache-dir --constraint constraints.txt ".[server]"

FROM python:3.11-slim
RUN useradd --uid 10001 gradwire && install -d -o gradwire /var/cache/gradwire
COPY --from=build /opt/gradwire /opt/gradwire
ENV PATH=/opt/gradwire/bin:$PATH NUMBA_CACHE_DIR=/var/cache/gradwire GRADWIRE_HOST=0.0.0.0
USER 10001
EXPOSE 8000
CMD ["gradwire", "serve"]
