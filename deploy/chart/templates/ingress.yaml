{{- if .Values.ingress.enabled }}
{{- $host := (urlParse .Values.publicUrl).hostname }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "callup.metadata" (list . "public") | nindent 2 }}
  annotations: {{ toJson .Values.ingress.annotations }}
spec:
  {{- with .Values.ingress.className }}
  ingressClassName: {{ . | quote }}
  {{- end }}
  {{- with .Values.ingress.tlsSecret }}
  tls:
    - {hosts: [{{ $host | quote }}], secretName: {{ . | quote }}}
  {{- end }}
  rules:
    - host: {{ $host | quote }}
      http:
        paths:
          - path: /v1/connect
            pathType: Prefix
            backend:
              service: {name: {{ include "callup.name" . }}-runtime-gateway, port: {name: http}}
          - path: /
            pathType: Prefix
            backend:
              service: {name: {{ include "callup.name" . }}-comments, port: {name: http}}
{{- end }}
