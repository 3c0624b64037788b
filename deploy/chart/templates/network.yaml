{{- $policy := .Values.networkPolicy }}
{{- if $policy.enabled }}
{{- range $name := list "comments" "router" "scheduler" "runtime-gateway" }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "callup.metadata" (list $ $name) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "callup.selectorLabels" (list $ $name) | nindent 6 }}
  policyTypes: [Ingress{{ if $policy.egress }}, Egress{{ end }}]
  ingress:
    - ports: [{port: http}]
      {{- if has $name (list "router" "scheduler") }}
      from:
        - podSelector:
            matchLabels:
              {{- include "callup.selectorLabels" (list $ "comments") | nindent 14 }}
      {{- else if $policy.publicFrom }}
      from: {{ toJson $policy.publicFrom }}
      {{- end }}
    {{- if $.Values.metrics.enabled }}
    - ports: [{port: metrics}]
      {{- with $policy.metricsFrom }}
      from: {{ toJson . }}
      {{- end }}
    {{- end }}
  {{- with $policy.egress }}
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    {{- if eq $name "comments" }}
    - ports: [{port: http}]
      to:
        - podSelector:
            matchLabels:
              {{- include "callup.releaseLabels" $ | nindent 14 }}
    {{- end }}
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
{{- end }}
