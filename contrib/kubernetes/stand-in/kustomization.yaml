# Puts chartfs-helm on the repo-server's PATH as "helm". Needs no FUSE and no
# privilege, and passes the restricted Pod Security level.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

components:
  - ../config

patches:
  - path: repo-server.yaml
    target:
      kind: Deployment
      labelSelector: app.kubernetes.io/name=argocd-repo-server
