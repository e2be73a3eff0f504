apiVersion: apps/v1
kind: Deployment
metadata:
  name: argocd-repo-server
spec:
  template:
    metadata:
      labels:
        chartfs-cache: claim
    spec:
      # The volume attaches to one node. A new pod that was scheduled elsewhere
      # would wait for it for ever, and the rollout with it.
      affinity:
        podAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  chartfs-cache: claim
      securityContext:
        fsGroup: 999
        # Also hands the stand-in what a sidecar, as root, has left there.
        fsGroupChangePolicy: Always
      volumes:
        - name: chartfs-cache
          emptyDir: null
          hostPath: null
          persistentVolumeClaim:
            claimName: chartfs-cache
