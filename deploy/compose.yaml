# Two shards, with TLS and tokens. docs/deploy.md has the commands and variables.
name: sherwood

x-build: &build
  context: ..
  dockerfile: deploy/Dockerfile
  args:
    BASE_IMAGE: ${SHERWOOD_BASE_IMAGE:-debian:bookworm-slim}
    CUDA_IMAGE: ${SHERWOOD_CUDA_IMAGE:-nvidia/cuda:13.0.0-devel-ubuntu22.04}
    CUDA_ARCHITECTURES: ${CUDAARCHS:-}

x-confined: &confined
  init: true
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: json-file
    options: { max-size: 10m, max-file: "3" }

x-shard: &shard
  <<: *confined
  build: { <<: *build, target: server }
  depends_on:
    credentials: { condition: service_completed_successfully }
  restart: unless-stopped
  stop_grace_period: 30m # For a last snapshot, when there is no log.
  mem_limit: ${SHERWOOD_SHARD_MEMORY:-4g}
  memswap_limit: ${SHERWOOD_SHARD_MEMORY:-4g}
  healthcheck:
    test: sherwood ping --tls-ca /credentials/reader/ca.pem --token-file /credentials/reader/token
    interval: 5s
    timeout: 10s
    start_period: 1h # Recovery takes as long as the tables are large.

x-shard-environment: &shard-environment
  SHERWOOD_SHARDS: 2
  SHERWOOD_LISTEN: 0.0.0.0:7440
  SHERWOOD_METRICS_LISTEN: 0.0.0.0:9440
  SHERWOOD_DATA_DIR: /data
  SHERWOOD_DURABILITY: ${SHERWOOD_DURABILITY:-log}
  SHERWOOD_DISK_LIMIT: ${SHERWOOD_DISK_LIMIT:-} # For tables that spill.
  SHERWOOD_CHECKPOINT_DIR: /checkpoints
  SHERWOOD_LOG_FORMAT: ${SHERWOOD_LOG_FORMAT:-text}
  SHERWOOD_TLS_CERT: /credentials/server/cert.pem
  SHERWOOD_TLS_KEY: /credentials/server/key.pem
  SHERWOOD_WRITE_TOKENS: /credentials/server/write-tokens
  SHERWOOD_READ_TOKENS: /credentials/server/read-tokens

x-client: &client
  <<: *confined
  # Not on the shards, or a `run` with other variables would make them anew.
  # Clients wait for them by themselves.
  depends_on:
    credentials: { condition: service_completed_successfully }
  environment:
    SHERWOOD_SERVERS: shard-0:7440,shard-1:7440
    SHERWOOD_TLS_CA: /credentials/writer/ca.pem
    SHERWOOD_TOKEN_FILE: /credentials/writer/token
  volumes:
    - writer:/credentials/writer:ro
    - checkpoints:/checkpoints:ro
  tmpfs: [/tmp]

services:
  credentials:
    <<: *confined
    build: { <<: *build, target: server }
    command: sherwood-credentials /credentials shard-0 shard-1 --followers follower-0 follower-1
    network_mode: none
    volumes:
      - authority:/credentials/authority
      - server:/credentials/server
      - writer:/credentials/writer
      - reader:/credentials/reader
      - follower:/credentials/follower
      - prometheus:/data

  shard-0:
    <<: *shard
    environment: { <<: *shard-environment, SHERWOOD_SHARD: 0 }
    ports:
      - 127.0.0.1:${SHERWOOD_PORT_0:-7440}:7440
      - 127.0.0.1:${SHERWOOD_METRICS_PORT_0:-9440}:9440
    volumes:
      - data-0:/data
      - checkpoints:/checkpoints
      - server:/credentials/server:ro
      - reader:/credentials/reader:ro

  shard-1:
    <<: *shard
    environment: { <<: *shard-environment, SHERWOOD_SHARD: 1 }
    ports:
      - 127.0.0.1:${SHERWOOD_PORT_1:-7441}:7440
      - 127.0.0.1:${SHERWOOD_METRICS_PORT_1:-9441}:9440
    volumes:
      - data-1:/data
      - checkpoints:/checkpoints
      - server:/credentials/server:ro
      - reader:/credentials/reader:ro

  # As in: docker compose run --rm cli status
  cli:
    <<: *client
    profiles: [cli]
    build: { <<: *build, target: server }
    entrypoint: [sherwood]
    command: [status]

  trainer:
    <<: *client
    profiles: [demo]
    build: { <<: *build, target: trainer }
    command: sh -c 'make_click_log >/tmp/clicks.tsv && exec train_fm "$$SHERWOOD_SERVERS" /tmp/clicks.tsv'

  gpu-trainer:
    <<: *client
    profiles: [gpu]
    build: { <<: *build, target: gpu-trainer }
    command: sh -c 'make_click_log >/tmp/clicks.tsv && exec gpu_worker "$$SHERWOOD_SERVERS" /tmp/clicks.tsv'
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: 1, capabilities: [gpu] }]

  prometheus:
    <<: *confined
    profiles: [monitoring]
    image: ${SHERWOOD_PROMETHEUS_IMAGE:-prom/prometheus:v3.5.0}
    command: --config.file=/etc/prometheus/prometheus.yaml --storage.tsdb.path=/data
    # Sherwood's user, who alone can read the token. The volume is theirs since
    # `credentials` mounts it first.
    user: "10001:10001"
    depends_on:
      credentials: { condition: service_completed_successfully }
    restart: unless-stopped
    mem_limit: 1g
    ports: ["127.0.0.1:${SHERWOOD_PROMETHEUS_PORT:-9090}:9090"]
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - reader:/credentials/reader:ro
      - prometheus:/data

  # Anyone on this host may look, and nobody can sign in.
  grafana:
    <<: *confined
    profiles: [monitoring]
    image: ${SHERWOOD_GRAFANA_IMAGE:-grafana/grafana:12.1.1}
    restart: unless-stopped
    mem_limit: 1g
    ports: ["127.0.0.1:${SHERWOOD_GRAFANA_PORT:-3000}:3000"]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /dashboards/sherwood.json
    tmpfs: [/tmp]
    volumes:
      - ./grafana/datasource.yaml:/etc/grafana/provisioning/datasources/sherwood.yaml:ro
      - ./grafana/dashboards.yaml:/etc/grafana/provisioning/dashboards/sherwood.yaml:ro
      - ./grafana/sherwood.json:/dashboards/sherwood.json:ro
      - grafana:/var/lib/grafana

volumes:
  data-0:
  data-1:
  checkpoints:
  authority:
  server:
  writer:
  reader:
  follower:
  prometheus:
  grafana:
