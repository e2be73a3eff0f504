# Puts the work directory of a config management plugin on a volume of
# ../driver. Name the plugin's container in repo-server.yaml.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

patches:
  - path: repo-server.yaml
    target:
      kind: Deployment
      labelSelector: app.kubernetes.io/name=argocd-repo-server
