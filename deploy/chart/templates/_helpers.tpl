{{/* Truncated so that a name with the longest suffix has at most 63 characters. */}}
{{- define "callup.name" -}}
{{- ternary .Release.Name (printf "%s-callup" .Release.Name) (contains "callup" .Release.Name) | trunc 46 | trimSuffix "-" -}}
{{- end }}

{{- define "callup.releaseLabels" -}}
app.kubernetes.io/name: callup
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* The next three templates take (list $ COMPONENT). */}}
{{- define "callup.selectorLabels" -}}
{{ include "callup.releaseLabels" (first .) }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "callup.metadata" -}}
name: {{ include "callup.name" (first .) }}-{{ last . }}
labels:
  {{- include "callup.selectorLabels" . | nindent 2 }}
{{- end }}

{{- define "callup.serviceValues" -}}
{{- $values := (first .).Values -}}
{{- mergeOverwrite (deepCopy $values.defaults) (get $values.services (last .) | default dict) | toYaml -}}
{{- end }}

{{- define "callup.podSpec" -}}
automountServiceAccountToken: false
# Kubernetes would otherwise set variables such as CALLUP_PORT, which Callup reads as settings.
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  seccompProfile: {type: RuntimeDefault}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ . | quote }}
  {{- end }}
{{- end }}
volumes:
  - {name: tmp, emptyDir: {sizeLimit: 64Mi}}
  {{- range $server, $ca := dict "kafka" .Values.kafka.ca "mongo" .Values.mongo.ca }}
  {{- if $ca.secret }}
  - name: {{ $server }}-ca
    secret:
      secretName: {{ $ca.secret | quote }}
      items: [{key: {{ $ca.key | quote }}, path: ca.crt}]
  {{- end }}
  {{- end }}
{{- end }}

{{- define "callup.containerSpec" -}}
{{- $values := .Values -}}
image: {{ printf "%s:%s" $values.image.repository ($values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ $values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
volumeMounts:
  - {name: tmp, mountPath: /tmp}
  {{- range $server, $ca := dict "kafka" $values.kafka.ca "mongo" $values.mongo.ca }}
  {{- if $ca.secret }}
  - {name: {{ $server }}-ca, mountPath: /etc/callup/{{ $server }}, readOnly: true}
  {{- end }}
  {{- end }}
env:
  {{- $url := trimSuffix "/" $values.publicUrl }}
  {{- $variables := dict
    "HOST" "0.0.0.0"
    "PORT" "8000"
    "PUBLIC_URL" $url
    "GATEWAY_URL" (printf "ws%s" (trimPrefix "http" $url))
    "ROUTER_URL" (printf "http://%s-router:8000" (include "callup.name" .))
    "SCHEDULER_URL" (printf "http://%s-scheduler:8000" (include "callup.name" .))
    "TRUSTED_PROXIES" (join "," $values.trustedProxies)
    "KAFKA_SERVERS" (join "," $values.kafka.servers)
    "KAFKA_TLS" (toString $values.kafka.tls)
    "KAFKA_CA_FILE" (ternary "" "/etc/callup/kafka/ca.crt" (empty $values.kafka.ca.secret))
    "KAFKA_MECHANISM" $values.kafka.mechanism
    "KAFKA_USERNAME" $values.kafka.username
    "KAFKA_REPLICAS" $values.kafka.replicas
    "PARTITIONS" $values.kafka.partitions
    "MONGO_CA_FILE" (ternary "" "/etc/callup/mongo/ca.crt" (empty $values.mongo.ca.secret))
    "PREFIX" $values.prefix
    "LOG_LEVEL" $values.logLevel
    "LOG_DAYS" $values.logDays
    "METRICS_PORT" (ternary "9100" "" $values.metrics.enabled)
    "TRACES_URL" $values.traces.url
    "TRACES_SAMPLE" (toString $values.traces.sample)
  }}
  {{- range $name, $value := $variables }}
  {{- if $value }}
  - {name: CALLUP_{{ $name }}, value: {{ $value | quote }}}
  {{- end }}
  {{- end }}
  {{- $secrets := dict "SECRET_KEYS" $values.signing "MONGO_URL" $values.mongo.url }}
  {{- if $values.kafka.username }}
  {{- $_ := required "kafka.username needs kafka.password.secret" $values.kafka.password.secret }}
  {{- $_ := set $secrets "KAFKA_PASSWORD" $values.kafka.password }}
  {{- end }}
  {{- range $name, $source := $secrets }}
  - name: CALLUP_{{ $name }}
    valueFrom:
      secretKeyRef: {name: {{ $source.secret | quote }}, key: {{ $source.key | quote }}}
  {{- end }}
{{- end }}
