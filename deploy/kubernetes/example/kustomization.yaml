# An overlay to copy: four shards, with checkpoints.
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
  - patch: |
      apiVersion: apps/v1
      kind: StatefulSet
      metadata:
        name: sherwood
      spec:
        replicas: 4
        template:
          spec:
            containers:
              - name: server
                env:
                  - { name: SHERWOOD_SHARDS, value: "4" }
