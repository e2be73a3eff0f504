# Serves the stand-in's counters to Prometheus. List it after stand-in.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

components:
  - ../metrics-port

patches:
  - path: repo-server.yaml
    target:
      kind: Deployment
      labelSelector: app.kubernetes.io/name=argocd-repo-server
