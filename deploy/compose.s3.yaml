# Checkpoints on S3, in place of the volume. docs/s3.md has the steps:
#   docker compose -f deploy/compose.yaml -f deploy/compose.s3.yaml up --wait

# One with no value is passed on if it is set, in the shell or in deploy/.env.
x-aws: &aws
  AWS_ACCESS_KEY_ID: ${AWS_ACCESS_KEY_ID:?set it in deploy/.env}
  AWS_SECRET_ACCESS_KEY: ${AWS_SECRET_ACCESS_KEY:?set it in deploy/.env}
  AWS_SESSION_TOKEN:
  AWS_REGION:
  AWS_DEFAULT_REGION:
  AWS_ENDPOINT_URL:
  AWS_ENDPOINT_URL_S3:

x-s3-shard: &s3-shard
  environment:
    <<: *aws
    SHERWOOD_CHECKPOINT_DIR: ${SHERWOOD_CHECKPOINT_DIR:?set it to s3://BUCKET/PREFIX in deploy/.env}

services:
  shard-0: *s3-shard
  shard-1: *s3-shard
  # For the commands that read a checkpoint with no server, such as verify.
  cli:
    environment: *aws
