services:
  gradwire:
    build: .
    environment:
      GRADWIRE_API_KEY: ${GRADWIRE_API_KEY:?set GRADWIRE_API_KEY to a secret of your choice}
    ports:
      - 127.0.0.1:8000:8000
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
    restart: unless-stopped

volumes:
  compile-cache:
