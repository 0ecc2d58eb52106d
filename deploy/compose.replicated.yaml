# Three servers that keep two copies of each slot, with TLS and tokens.
# docs/deploy.md has the commands and variables.
name: sherwood-replicated

x-client-environment: &client-environment
  SHERWOOD_SERVERS: &servers server-0:7440,server-1:7440,server-2:7440

x-follower: &follower
  extends: { file: compose.followers.yaml, service: follower-0 }
  profiles: [followers]
  ports: !reset []
  environment: { SHERWOOD_FOLLOW: *servers }

services:
  credentials:
    extends: { file: compose.yaml, service: credentials }
    command: sherwood-credentials /credentials server-0 server-1 server-2 --followers follower-0 follower-1

  # It has no authentication, so only the servers can reach it.
  etcd:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
      target: etcd
      args:
        BASE_IMAGE: ${SHERWOOD_BASE_IMAGE:-debian:bookworm-slim}
    init: true
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped
    networks: [etcd]
    environment:
      ETCD_DATA_DIR: /data/etcd
      ETCD_LISTEN_CLIENT_URLS: http://0.0.0.0:2379
      ETCD_ADVERTISE_CLIENT_URLS: http://etcd:2379
      ETCD_AUTO_COMPACTION_RETENTION: 1
    volumes: [etcd:/data]

  server-0:
    extends: { file: compose.yaml, service: shard-0 }
    networks: [default, etcd]
    ports: !reset []
    # So that etcd stops last. No server may depend on another's health: after a
    # full stop, none is ready until the rest are back.
    depends_on:
      etcd: { condition: service_started }
    # A server hands its slots over before it exits. At the default --move-rate,
    # this is time for about 100 GiB.
    stop_grace_period: 30m
    # This asks /ready. The image has no other HTTPS client.
    healthcheck:
      test: >-
        printf 'GET /ready HTTP/1.0\r\n\r\n'
        | openssl s_client -quiet -connect 127.0.0.1:9440 2>/dev/null
        | grep '^HTTP/1.. 200'
    environment:
      SHERWOOD_SHARD: !reset null
      SHERWOOD_SHARDS: !reset null
      SHERWOOD_ADVERTISE: server-0:7440
      SHERWOOD_ETCD: http://etcd:2379
      SHERWOOD_CLUSTER: sherwood
      SHERWOOD_REPLICAS: ${SHERWOOD_REPLICAS:-2}
      SHERWOOD_PEER_CA: /credentials/writer/ca.pem
      SHERWOOD_PEER_TOKEN_FILE: /credentials/writer/token
    volumes: [data-0:/data, writer:/credentials/writer:ro]

  server-1:
    extends: server-0
    environment: { SHERWOOD_ADVERTISE: server-1:7440 }
    volumes: [data-1:/data]

  server-2:
    extends: server-0
    environment: { SHERWOOD_ADVERTISE: server-2:7440 }
    volumes: [data-2:/data]

  follower-0: *follower
  follower-1: *follower

  follower-cli:
    extends: { file: compose.followers.yaml, service: follower-cli }

  cli:
    extends: { file: compose.yaml, service: cli }
    environment: *client-environment

  trainer:
    extends: { file: compose.yaml, service: trainer }
    environment: *client-environment

networks:
  etcd: { internal: true }

volumes:
  etcd:
  data-0:
  data-1:
  data-2:
  checkpoints:
  authority:
  server:
  writer:
  reader:
  follower:
  prometheus:
