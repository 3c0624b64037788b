{{- if not .Values.maintenance }}
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "callup.metadata" (list . "install") | nindent 2 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  backoffLimit: 4
  template:
    metadata:
      labels:
        {{- include "callup.selectorLabels" (list . "install") | nindent 8 }}
    spec:
      {{- include "callup.podSpec" . | nindent 6 }}
      restartPolicy: Never
      nodeSelector: {{ toJson .Values.defaults.nodeSelector }}
      tolerations: {{ toJson .Values.defaults.tolerations }}
      containers:
        - name: install
          args: {{ list "ops" "install" "--workspace" .Values.install.workspace "--owner" .Values.install.owner | toJson }}
          {{- include "callup.containerSpec" . | nindent 10 }}
          resources: {{ toJson .Values.install.resources }}
{{- end }}
