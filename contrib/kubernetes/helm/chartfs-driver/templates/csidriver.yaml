apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: chartfs
spec:
  volumeLifecycleModes: [Ephemeral]
  attachRequired: false
  fsGroupPolicy: None
  # Tells the driver the pod's namespace.
  podInfoOnMount: true
  # Has kubelet pass on changes to a volume's Secret.
  requiresRepublish: true
