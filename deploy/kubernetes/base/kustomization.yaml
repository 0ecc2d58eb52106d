# It needs a secret named sherwood-server. docs/deploy.md has the steps.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - service.yaml
  - statefulset.yaml
  - disruption-budget.yaml

labels:
  - pairs: { app.kubernetes.io/name: sherwood }
    includeSelectors: true
