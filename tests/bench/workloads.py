"""The charts that the rows build: real ones where there are some."""

import functools

from support import Chart
from support.host import real_data

TEMPLATE = """\
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-{{ .Chart.Name }}-%d
data:
  values: {{ toJson .Values | quote }}
"""

# These render with their default values.
REAL = [
    "kube-state-metrics", "alertmanager", "prometheus-node-exporter",
    "prometheus-pushgateway", "prom-label-proxy", "prometheus-adapter",
    "prometheus-blackbox-exporter", "prometheus-nginx-exporter",
    "prometheus-redis-exporter", "prometheus-statsd-exporter",
]


@functools.cache
def ten_charts():
    if not real_data():
        files = {f"templates/{n}.yaml": TEMPLATE % n for n in range(15)}
        return [Chart(f"chart{number}", files=files) for number in range(10)]
    return [Chart.load(next(real_data().glob(f"repo/{name}-[0-9]*.tgz")))
            for name in REAL]


def describe():
    return ("charts of prometheus-community/helm-charts" if real_data()
            else "generated charts of 18 files")
