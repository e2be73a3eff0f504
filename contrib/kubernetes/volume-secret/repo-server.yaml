apiVersion: apps/v1
kind: Deployment
metadata:
  name: argocd-repo-server
spec:
  template:
    spec:
      volumes:
        - name: chartfs
          csi:
            nodePublishSecretRef:
              name: chartfs-credentials
