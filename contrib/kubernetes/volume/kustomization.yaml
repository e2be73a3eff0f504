# Puts the repo-server's work directory on a volume of ../driver. Passes the
# restricted Pod Security level.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

patches:
  - path: repo-server.yaml
    target:
      kind: Deployment
      labelSelector: app.kubernetes.io/name=argocd-repo-server
