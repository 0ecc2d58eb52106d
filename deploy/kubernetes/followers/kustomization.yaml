# An overlay to copy, and to apply beside a cluster's: two followers, each with
# every row. It needs the secrets sherwood-follower and sherwood-reader.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

namespace: sherwood
nameSuffix: -follower

resources:
  - ../base

# With a label of their own, neither the cluster's service nor its disruption
# budget counts them.
labels:
  - pairs: { app.kubernetes.io/name: sherwood-follower }
    includeSelectors: true

images:
  - { name: sherwood, newName: registry.example/sherwood, newTag: 0.1.0 }

patches:
  - path: statefulset.yaml
