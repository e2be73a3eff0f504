# Gives the repo-server's volume the credentials in the Secret
# chartfs-credentials, without which the pod then waits. List it after volume.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

patches:
  - path: repo-server.yaml
    target:
      kind: Deployment
      labelSelector: app.kubernetes.io/name=argocd-repo-server
