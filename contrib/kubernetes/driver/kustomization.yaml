# The CSI driver, for the whole cluster. Apply it by itself, and not from Argo
# CD's kustomization: it is privileged, so that no other pod need be.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

namespace: kube-system

resources:
  - csidriver.yaml
  - daemonset.yaml

# The generated name changes with the content, which rolls the pods.
configMapGenerator:
  - name: chartfs-driver
    files:
      - chartfs.conf
    literals:
      # The namespaces that are served, as in "argocd,ci=20G".
      - namespaces=argocd
