{{- $metrics := .Values.metrics }}
{{- $labels := merge (include "callup.releaseLabels" . | fromYaml) $metrics.labels }}
{{- if and $metrics.enabled $metrics.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {name: {{ include "callup.name" . }}, labels: {{ toJson $labels }}}
spec:
  selector:
    matchLabels:
      {{- include "callup.releaseLabels" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
{{- end }}
{{- if and $metrics.enabled $metrics.rules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {name: {{ include "callup.name" . }}, labels: {{ toJson $labels }}}
spec:
  {{- .Files.Get "monitoring/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if and $metrics.enabled $metrics.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ include "callup.name" . }}-dashboard, labels: {{ merge (dict "grafana_dashboard" "1") $labels | toJson }}}
data:
  callup.json: {{ .Files.Get "monitoring/dashboard.json" | toJson }}
{{- end }}
