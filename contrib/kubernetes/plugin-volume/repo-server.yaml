apiVersion: apps/v1
kind: Deployment
metadata:
  name: argocd-repo-server
spec:
  template:
    spec:
      containers:
        # Keeps it first, and so the one that kubectl chooses.
        - name: argocd-repo-server
        - name: my-plugin
          env:
            - name: TMPDIR
              value: /chartfs/tmp
          volumeMounts:
            - name: chartfs-my-plugin
              mountPath: /chartfs
              mountPropagation: HostToContainer
      volumes:
        # Not the repo-server's volume, which holds every repository's clone.
        - name: chartfs-my-plugin
          csi:
            driver: chartfs
