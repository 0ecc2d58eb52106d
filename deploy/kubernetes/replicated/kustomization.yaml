# An overlay to copy: an elastic cluster with two copies, on an etcd of yours. It
# also needs the secrets sherwood-writer and sherwood-etcd.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

namespace: sherwood

resources:
  - ../base
components:
  - ../checkpoints

images:
  - { name: sherwood, newName: registry.example/sherwood, newTag: 0.1.0 }

patches:
  - path: statefulset.yaml
