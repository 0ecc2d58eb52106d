# For the Compose stack.
global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yaml]

scrape_configs:
  - job_name: sherwood
    scheme: https
    tls_config: { ca_file: /credentials/reader/ca.pem }
    authorization: { credentials_file: /credentials/reader/token }
    static_configs:
      - targets: ["shard-0:9440", "shard-1:9440"]

  # compose.followers.yaml mounts the list. Without it, this job has no targets.
  - job_name: sherwood-follower
    scheme: https
    tls_config: { ca_file: /credentials/reader/ca.pem }
    authorization: { credentials_file: /credentials/reader/token }
    file_sd_configs:
      - files: [/etc/followers.yaml]
