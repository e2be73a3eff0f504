# Values for the argo-cd Helm chart that do what ../volume does. Helm replaces
# lists, so merge these with any of your own.
repoServer:
  env:
    - name: TMPDIR
      value: /chartfs/tmp
  volumeMounts:
    - name: chartfs
      mountPath: /chartfs
      mountPropagation: HostToContainer
  volumes:
    - name: chartfs
      csi:
        driver: chartfs
        # For private repositories:
        # nodePublishSecretRef: {name: chartfs-credentials}
