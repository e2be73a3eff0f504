# Included by sidecar and stand-in. The generated name changes with the
# content, so a new configuration rolls the pods.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

configMapGenerator:
  - name: chartfs
    files:
      - chartfs.conf
