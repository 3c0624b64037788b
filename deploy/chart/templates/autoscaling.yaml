{{- if not .Values.maintenance }}
{{- $kafka := .Values.kafka }}
{{- $topics := dict "comments" "results" "router" "triggers" "scheduler" "commands" }}
{{- $needsAuthentication := or $kafka.username $kafka.ca.secret }}
{{- $scalesOnLag := false }}
{{- range $name := list "comments" "router" "scheduler" "runtime-gateway" }}
{{- $component := list $ $name }}
{{- $scaling := (include "callup.serviceValues" $component | fromYaml).autoscaling }}
{{- if eq $scaling.mode "hpa" }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- include "callup.metadata" $component | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ include "callup.name" $ }}-{{ $name }}}
  minReplicas: {{ $scaling.minReplicas }}
  maxReplicas: {{ $scaling.maxReplicas }}
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: {{ $scaling.cpuPercent }}}
{{- else if eq $scaling.mode "keda" }}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  {{- include "callup.metadata" $component | nindent 2 }}
spec:
  scaleTargetRef: {name: {{ include "callup.name" $ }}-{{ $name }}}
  minReplicaCount: {{ $scaling.minReplicas }}
  maxReplicaCount: {{ $scaling.maxReplicas }}
  triggers:
    - type: cpu
      metricType: Utilization
      metadata: {value: {{ $scaling.cpuPercent | quote }}}
    {{- with $topic := get $topics $name }}
    {{- $scalesOnLag = true }}
    - type: kafka
      metadata:
        bootstrapServers: {{ join "," $kafka.servers | quote }}
        topic: {{ $.Values.prefix }}.{{ $topic }}.v1
        consumerGroup: {{ $.Values.prefix }}.{{ $name }}.{{ $topic }}
        lagThreshold: {{ $scaling.lag | quote }}
        offsetResetPolicy: earliest
        tls: {{ ternary "enable" "disable" $kafka.tls }}
        {{- if $kafka.username }}
        sasl: {{ get (dict "SCRAM-SHA-512" "scram_sha512" "SCRAM-SHA-256" "scram_sha256" "PLAIN" "plaintext") $kafka.mechanism }}
        {{- end }}
      {{- if $needsAuthentication }}
      authenticationRef: {name: {{ include "callup.name" $ }}-kafka}
      {{- end }}
    {{- end }}
{{- end }}
{{- end }}
{{- if and $scalesOnLag $needsAuthentication }}
---
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  {{- include "callup.metadata" (list . "kafka") | nindent 2 }}
spec:
  {{- if $kafka.username }}
  env:
    - {parameter: username, name: CALLUP_KAFKA_USERNAME}
  {{- end }}
  secretTargetRef:
    {{- if $kafka.username }}
    - {parameter: password, name: {{ $kafka.password.secret | quote }}, key: {{ $kafka.password.key | quote }}}
    {{- end }}
    {{- if $kafka.ca.secret }}
    - {parameter: ca, name: {{ $kafka.ca.secret | quote }}, key: {{ $kafka.ca.key | quote }}}
    {{- end }}
{{- end }}
{{- end }}
