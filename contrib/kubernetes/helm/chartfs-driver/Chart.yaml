apiVersion: v2
name: chartfs-driver
description: The chartfs CSI driver, which gives pods a cached view of Helm charts
version: 0.2.0
appVersion: 0.2.0
# Inline CSI volumes, and maxSurge in a DaemonSet.
kubeVersion: ">=1.25.0-0"
