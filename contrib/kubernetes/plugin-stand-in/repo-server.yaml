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
            # Add any other directory that the plugin's image has on its PATH.
            - name: PATH
              value: /opt/chartfs/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
            - name: CHARTFS_CACHE
              value: /var/cache/chartfs
            - name: CHARTFS_WARNINGS
              value: /proc/1/fd/2
          volumeMounts:
            - name: chartfs-programs
              mountPath: /opt/chartfs
              readOnly: true
            - name: chartfs-my-plugin-cache
              mountPath: /var/cache/chartfs
      volumes:
        # Not the repo-server's cache, which holds private charts.
        - name: chartfs-my-plugin-cache
          emptyDir: {}
