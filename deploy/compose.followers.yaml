# Two followers, each with every row. docs/deploy.md has the commands and variables:
#   docker compose -f deploy/compose.yaml -f deploy/compose.followers.yaml up --wait

services:
  # It has no data directory, and no file with the writer's token or the shards' key.
  follower-0:
    extends: { file: compose.yaml, service: shard-0 }
    stop_grace_period: 30s
    mem_limit: ${SHERWOOD_FOLLOWER_MEMORY:-4g}
    memswap_limit: ${SHERWOOD_FOLLOWER_MEMORY:-4g}
    # This asks /ready, since a follower answers a ping before it has loaded.
    healthcheck:
      test: >-
        printf 'GET /ready HTTP/1.0\r\n\r\n'
        | openssl s_client -quiet -connect 127.0.0.1:9440 2>/dev/null
        | grep '^HTTP/1.. 200'
    environment: !override
      SHERWOOD_FOLLOW: shard-0:7440,shard-1:7440
      SHERWOOD_FOLLOW_CA: /credentials/reader/ca.pem
      SHERWOOD_FOLLOW_TOKEN_FILE: /credentials/reader/token
      # In the shell these have other names, or `sherwood save` and `create` would obey them too.
      SHERWOOD_FOLLOWER_TABLES: ${SHERWOOD_FOLLOWER_TABLES:-}
      SHERWOOD_FOLLOWER_DTYPE: ${SHERWOOD_FOLLOWER_DTYPE:-}
      SHERWOOD_LISTEN: 0.0.0.0:7440
      SHERWOOD_METRICS_LISTEN: 0.0.0.0:9440
      SHERWOOD_LOG_FORMAT: ${SHERWOOD_LOG_FORMAT:-text}
      SHERWOOD_TLS_CERT: /credentials/follower/cert.pem
      SHERWOOD_TLS_KEY: /credentials/follower/key.pem
      SHERWOOD_READ_TOKENS: /credentials/follower/read-tokens
    ports: !override ["127.0.0.1:${SHERWOOD_FOLLOWER_PORT_0:-7450}:7440"]
    volumes: !override [follower:/credentials/follower:ro, reader:/credentials/reader:ro]

  follower-1:
    extends: follower-0
    ports: !override ["127.0.0.1:${SHERWOOD_FOLLOWER_PORT_1:-7451}:7440"]

  # As in: docker compose run --rm follower-cli status
  follower-cli:
    extends: { file: compose.yaml, service: cli }
    environment:
      SHERWOOD_SERVERS: follower-0:7440,follower-1:7440
      SHERWOOD_TLS_CA: /credentials/reader/ca.pem
      SHERWOOD_TOKEN_FILE: /credentials/reader/token
    volumes: !override [reader:/credentials/reader:ro]

  prometheus:
    volumes: [./prometheus/followers.yaml:/etc/followers.yaml:ro]
