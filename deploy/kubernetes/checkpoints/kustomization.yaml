# Adds the directory that checkpoints need. It is apart from the base, since not
# every cluster has storage that many nodes can write.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources:
  - claim.yaml

patches:
  - path: statefulset.yaml
