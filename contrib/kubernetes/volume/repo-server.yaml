apiVersion: apps/v1
kind: Deployment
metadata:
  name: argocd-repo-server
spec:
  template:
    spec:
      containers:
        - name: argocd-repo-server
          env:
            - name: TMPDIR
              value: /chartfs/tmp
          volumeMounts:
            - name: chartfs
              mountPath: /chartfs
              # Lets a new mount reach a container that is already running.
              mountPropagation: HostToContainer
      volumes:
        - name: chartfs
          csi:
            driver: chartfs
