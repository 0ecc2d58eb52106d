# An overlay to copy: checkpoints on S3, with no shared volume. It needs a secret
# named sherwood-s3. docs/s3.md has the steps.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

namespace: sherwood

resources:
  - ../base

images:
  - { name: sherwood, newName: registry.example/sherwood, newTag: 0.1.0 }

patches:
  - path: statefulset.yaml
