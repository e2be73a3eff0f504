# Puts chartfs-helm on the PATH of a config management plugin as "helm". List it
# after stand-in or sidecar-and-stand-in, and name the plugin's container in
# repo-server.yaml.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

patches:
  - path: repo-server.yaml
    target:
      kind: Deployment
      labelSelector: app.kubernetes.io/name=argocd-repo-server
