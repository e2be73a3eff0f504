apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: chartfs-cache
spec:
  # The cache's locks need one kernel, which rules out ReadWriteMany.
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      # max-size, and room for what is in use or on its way in.
      storage: 8Gi
