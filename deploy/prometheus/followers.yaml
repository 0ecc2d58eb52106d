# The followers of compose.followers.yaml, for Prometheus.
- targets: ["follower-0:9440", "follower-1:9440"]
