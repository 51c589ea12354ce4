# Run ./init once, then `docker compose up --build -d`. See docs/operations.md.
name: memind-orchestrator

x-confined: &confined
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  mem_limit: 1g
  pids_limit: 256
  logging: { driver: local }

x-ours: &ours
  <<: *confined
  build: { context: .., dockerfile: compose/Dockerfile, target: orchestrator }
  user: "10001:10001"
  tmpfs: ["/tmp:size=64m"]

# The tokens in .env have names of their own, because Compose prefers a variable that the shell has exported,
# such as the MEMIND_ORCHESTRATOR_* of another stack.
x-service-environment: &service-environment
  MEMIND_ORCHESTRATOR_DATABASE_URL: postgresql://memind:${DATABASE_PASSWORD:?run ./init}@postgres:5432/memind
  MEMIND_ORCHESTRATOR_NATS_URL: nats://nats:4222
  MEMIND_ORCHESTRATOR_INTERNAL_TOKEN: ${MEMIND_COMPOSE_INTERNAL_TOKEN:?run ./init}

x-role-tokens: &role-tokens
  MEMIND_ORCHESTRATOR_SERVICE_TOKEN: ${MEMIND_COMPOSE_SERVICE_TOKEN:?run ./init}
  MEMIND_ORCHESTRATOR_WORKER_TOKEN: ${MEMIND_COMPOSE_WORKER_TOKEN:?run ./init}
  MEMIND_ORCHESTRATOR_AGENT_TOKEN: ${MEMIND_COMPOSE_AGENT_TOKEN:?run ./init}
  MEMIND_ORCHESTRATOR_ADMIN_TOKEN: ${MEMIND_COMPOSE_ADMIN_TOKEN:?run ./init}
  MEMIND_ORCHESTRATOR_SERVICE_NEXT_TOKEN: ${MEMIND_COMPOSE_SERVICE_NEXT_TOKEN:-}
  MEMIND_ORCHESTRATOR_WORKER_NEXT_TOKEN: ${MEMIND_COMPOSE_WORKER_NEXT_TOKEN:-}
  MEMIND_ORCHESTRATOR_AGENT_NEXT_TOKEN: ${MEMIND_COMPOSE_AGENT_NEXT_TOKEN:-}
  MEMIND_ORCHESTRATOR_ADMIN_NEXT_TOKEN: ${MEMIND_COMPOSE_ADMIN_NEXT_TOKEN:-}

x-service: &service
  <<: *ours
  env_file: [settings.env]
  environment: *service-environment
  networks: [services]
  depends_on:
    postgres: { condition: service_healthy }
    nats: { condition: service_started }

x-worker-environment: &worker-environment
  MEMIND_ORCHESTRATOR_URL: http://api:7420
  MEMIND_ORCHESTRATOR_NATS_URL: nats://nats:4222
  MEMIND_ORCHESTRATOR_WORKER_TOKEN: ${MEMIND_COMPOSE_WORKER_TOKEN:?run ./init}
  MEMIND_ORCHESTRATOR_WORKER_NEXT_TOKEN: ${MEMIND_COMPOSE_WORKER_NEXT_TOKEN:-}

# No `init` and no health check: either would be a process that shows the worker's token to its agents.
x-worker: &worker
  <<: *confined
  command: [worker, --config, /etc/memind/worker.toml]
  user: ${WORKER_USER:?run ./init}
  tmpfs: ["/tmp:exec,size=2g"]
  mem_limit: 6g
  pids_limit: 1024
  cpus: 2
  stop_grace_period: 15m # it lets its jobs finish
  networks: [callers]
  depends_on:
    api: { condition: service_healthy }

# Its standard output is the backup, so it must not be logged.
x-database-tool: &database-tool
  <<: *confined
  image: postgres:17
  user: postgres
  profiles: [tools]
  restart: "no"
  logging: { driver: none }
  environment:
    DATABASE: postgresql://memind@postgres:5432/memind
    PGPASSWORD: ${DATABASE_PASSWORD:?run ./init}
  networks: [services]
  depends_on:
    postgres: { condition: service_healthy }

networks:
  services: { internal: true }
  callers: {}

volumes:
  postgres: {}
  nats: {}
  aider-copies: {}
  openhands-copies: {}

services:
  postgres:
    <<: *confined
    image: postgres:17
    user: postgres
    command: [postgres, --shared_buffers=1GB, --max_wal_size=8GB, --log_error_verbosity=terse]
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run ./init}
      POSTGRES_INITDB_ARGS: --data-checksums --encoding=UTF8 --locale=C
      DATABASE_PASSWORD: ${DATABASE_PASSWORD:?run ./init}
    volumes:
      - postgres:/var/lib/postgresql/data
      - ./database.sql:/docker-entrypoint-initdb.d/database.sql:ro
    tmpfs: [/tmp, "/run/postgresql:mode=1777"]
    shm_size: 256m
    mem_limit: 2g
    stop_grace_period: 1m
    networks: [services]
    healthcheck:
      test: [CMD, pg_isready, --quiet, --host=127.0.0.1]
      interval: 2s
      retries: 60

  backup:
    <<: *database-tool
    entrypoint: [bash, -c, 'pg_dump --format=custom --compress=1 --schema=memind_orchestrator "$$DATABASE"']

  # One transaction, which commits only if the whole backup was read.
  restore:
    <<: *database-tool
    entrypoint:
      - bash
      - -c
      - |
        set -o pipefail
        {
          echo 'begin; drop schema if exists memind_orchestrator cascade;'
          pg_restore --no-owner --no-privileges --file=- && echo 'table memind_orchestrator.head; commit;'
        } | psql --quiet --no-psqlrc --set=ON_ERROR_STOP=1 "$$DATABASE" >/dev/null || exit
        echo 'Warning: what was erased or revoked after this backup is back. Erase and revoke it again.' >&2

  # The broker's permissions come from the table of commands, so each release writes its own.
  broker-config:
    <<: *ours
    entrypoint: [sh, -c, "umask 077 && memind-orchestrator broker-config > /var/lib/nats/accounts.conf"]
    environment:
      <<: *role-tokens
      MEMIND_ORCHESTRATOR_INTERNAL_TOKEN: ${MEMIND_COMPOSE_INTERNAL_TOKEN:?run ./init}
      MEMIND_ORCHESTRATOR_INTERNAL_NEXT_TOKEN: ${MEMIND_COMPOSE_INTERNAL_NEXT_TOKEN:-}
    volumes: ["nats:/var/lib/nats"]
    network_mode: none
    restart: "no"

  nats:
    <<: *confined
    image: nats:2.11-alpine
    user: "10001:10001"
    command: [nats-server, --config=/var/lib/nats/accounts.conf, --port=4222, --jetstream, --store_dir=/var/lib/nats]
    volumes: ["nats:/var/lib/nats"]
    mem_limit: 2g
    networks: [services, callers]
    ports: ["127.0.0.1:${NATS_PORT:-7422}:4222"]
    depends_on:
      broker-config: { condition: service_completed_successfully, restart: true }

  engine:
    <<: *service
    command: [engine]
    mem_limit: 2g

  api:
    <<: *service
    command: [api]
    environment:
      <<: [*service-environment, *role-tokens]
      MEMIND_ORCHESTRATOR_URL: http://127.0.0.1:7420
      MEMIND_ORCHESTRATOR_HTTP_HOST: 0.0.0.0
      MEMIND_ORCHESTRATOR_HTTP_PORT: "7420"
    networks: [services, callers]
    ports: ["127.0.0.1:${HTTP_PORT:-7420}:7420"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as http; http.urlopen('http://127.0.0.1:7420/readyz')"]
      interval: 10s
      start_period: 1m

  aider:
    <<: *worker
    profiles: [aider]
    build: { context: .., dockerfile: compose/Dockerfile, target: aider }
    environment:
      <<: *worker-environment
      MODEL_API_KEY: ${AIDER_API_KEY:-}
    volumes:
      - ./workers/aider.toml:/etc/memind/worker.toml:ro
      - aider-copies:/copies
      - ./workspaces:/workspaces

  openhands:
    <<: *worker
    profiles: [openhands]
    build: { context: .., dockerfile: compose/Dockerfile, target: openhands }
    environment:
      <<: *worker-environment
      MODEL_API_KEY: ${OPENHANDS_API_KEY:-}
    volumes:
      - ./workers/openhands.toml:/etc/memind/worker.toml:ro
      - openhands-copies:/copies
      - ./workspaces:/workspaces

  # ops/generate writes the rest: a projector for each read model.
  projector-runs: { <<: *service, command: [projector, runs] }
  projector-jobs: { <<: *service, command: [projector, jobs] }
  projector-routing: { <<: *service, command: [projector, routing] }
  projector-shadow: { <<: *service, command: [projector, shadow] }
  projector-readiness: { <<: *service, command: [projector, readiness] }
  projector-plans: { <<: *service, command: [projector, plans] }
