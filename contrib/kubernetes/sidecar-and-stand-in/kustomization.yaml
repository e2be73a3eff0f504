# List this in place of sidecar and stand-in, which both have a container named
# chartfs and a volume named chartfs-cache.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

components:
  - ../sidecar

patches:
  - path: repo-server.yaml
    target:
      kind: Deployment
      labelSelector: app.kubernetes.io/name=argocd-repo-server
