x-service: &service
  build:
    context: .
    target: cpu
  environment:
    GRADWIRE_API_KEY: ${GRADWIRE_API_KEY:?set GRADWIRE_API_KEY to a secret of your choice}
  volumes:
    - compile-cache:/var/cache/gradwire
  healthcheck:
    test:
      - CMD
      - python
      - -c
      - import urllib.request; urllib.request.urlopen("http://127.0.0.1:8000/health/ready")
    interval: 10s
    start_period: 10s
  stop_grace_period: 2m
  restart: unless-stopped

services:
  gradwire:
    <<: *service
    ports:
      - 127.0.0.1:8000:8000

  gradwire-gpu:
    <<: *service
    profiles: [gpu]
    build:
      context: .
      target: cuda
    ports:
      - 127.0.0.1:8001:8000
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu]

  replica:
    <<: *service
    profiles: [scale]
    deploy:
      replicas: 2

  haproxy:
    image: haproxy:3.2-alpine
    profiles: [scale]
    depends_on: [replica]
    environment:
      LISTEN: ":8080"
      REPLICAS: replica:8000
    volumes:
      - ./deploy/haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro
    ports:
      - 127.0.0.1:8080:8080
    restart: unless-stopped

volumes:
  compile-cache:
