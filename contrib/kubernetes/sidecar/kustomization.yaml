# Puts the repo-server's work directory on a chartfs mount. Needs Kubernetes
# 1.29 or later, and a namespace that admits a privileged container.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

components:
  - ../config
  - ../metrics-port

patches:
  - path: repo-server.yaml
    target:
      kind: Deployment
      labelSelector: app.kubernetes.io/name=argocd-repo-server
