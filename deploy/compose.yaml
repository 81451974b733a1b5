name: rejoinder

x-replica: &replica
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  environment:
    REJOINDER_STORE: redis://valkey:6379/0
    REJOINDER_API_KEYS: ${REJOINDER_API_KEYS:?set it to tenant:key}
    # No replica publishes a port, so every request comes through nginx.
    REJOINDER_TRUSTED_PROXIES: "*"
    REJOINDER_DRAIN_SECONDS: "10"
    OPENAI_API_KEY:
    OPENAI_BASE_URL:
  networks: [front, store]
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  stop_grace_period: 30s
  restart: unless-stopped
  depends_on:
    valkey:
      condition: service_healthy

services:
  nginx:
    image: nginxinc/nginx-unprivileged:stable-alpine
    # Plain HTTP carries the keys in the clear: add TLS before publishing this beyond loopback.
    ports: ["127.0.0.1:${REJOINDER_PORT:-8000}:8080"]
    volumes: ["./nginx.conf:/etc/nginx/nginx.conf:ro"]
    networks: [front]
    restart: unless-stopped
    # nginx looks the replicas up once, so it restarts when they are made anew.
    depends_on:
      replica-1: { condition: service_healthy, restart: true }
      replica-2: { condition: service_healthy, restart: true }

  replica-1: *replica
  replica-2: *replica

  valkey:
    image: valkey/valkey:9-alpine
    command: valkey-server --appendonly yes --appendfsync always --maxmemory-policy noeviction
    volumes: ["conversations:/data"]
    networks: [store]
    restart: unless-stopped
    healthcheck:
      test: ["CMD-SHELL", "valkey-cli ping | grep -q PONG"]
      interval: 2s
      start_period: 60s

networks:
  front:
  store:
    internal: true

volumes:
  conversations:
