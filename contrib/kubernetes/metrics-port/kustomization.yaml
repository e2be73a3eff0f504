# Included by sidecar and exporter. Extends Argo CD's network policy where there
# is one. A policy of our own would cut off a repo-server that had none.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

patches:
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
