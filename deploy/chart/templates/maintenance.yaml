{{- if .Values.maintenance }}
# An idle Pod with the services' settings, in which to run `callup ops` while no service is running.
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "callup.metadata" (list . "maintenance") | nindent 2 }}
spec:
  replicas: 1
  selector:
    matchLabels:
      {{- include "callup.selectorLabels" (list . "maintenance") | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "callup.selectorLabels" (list . "maintenance") | nindent 8 }}
    spec:
      {{- include "callup.podSpec" . | nindent 6 }}
      # As process 1, `sleep` ignores SIGTERM.
      terminationGracePeriodSeconds: 1
      nodeSelector: {{ toJson .Values.defaults.nodeSelector }}
      tolerations: {{ toJson .Values.defaults.tolerations }}
      containers:
        - name: maintenance
          command: [sleep, infinity]
          {{- include "callup.containerSpec" . | nindent 10 }}
          resources: {{ toJson .Values.install.resources }}
{{- end }}
