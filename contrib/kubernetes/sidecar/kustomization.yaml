# Puts the repo-server's work directory on a chartfs mount. Needs Kubernetes
# 1.29 or later, and a namespace that admits a privileged container.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

components:
  - ../config

patches:
  - path: repo-server.yaml
    target:
      kind: Deployment
      labelSelector: app.kubernetes.io/name=argocd-repo-server

  # Extends Argo CD's policy where there is one. A policy of our own would cut
  # off a repo-server that had none.
  - target:
      kind: NetworkPolicy
      name: argocd-repo-server-network-policy
    patch: |-
      - op: add
        path: /spec/ingress/-
        value:
          from:
            - namespaceSelector: {}
          ports:
            - port: 9464
