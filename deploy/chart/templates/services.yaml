{{- range $name := list "comments" "router" "scheduler" "runtime-gateway" }}
{{- $component := list $ $name }}
{{- $service := include "callup.serviceValues" $component | fromYaml }}
{{- if not $.Values.maintenance }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "callup.metadata" $component | nindent 2 }}
spec:
  {{- if eq $service.autoscaling.mode "none" }}
  replicas: {{ $service.replicas }}
  {{- end }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      {{- include "callup.selectorLabels" $component | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "callup.selectorLabels" $component | nindent 8 }}
      annotations: {{ toJson $service.podAnnotations }}
    spec:
      {{- include "callup.podSpec" $ | nindent 6 }}
      terminationGracePeriodSeconds: 40
      nodeSelector: {{ toJson $service.nodeSelector }}
      tolerations: {{ toJson $service.tolerations }}
      affinity: {{ toJson $service.affinity }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "callup.selectorLabels" $component | nindent 14 }}
      containers:
        - name: {{ $name }}
          args: [serve, {{ $name }}]
          {{- include "callup.containerSpec" $ | nindent 10 }}
          resources: {{ toJson $service.resources }}
          ports:
            - {name: http, containerPort: 8000}
            {{- if $.Values.metrics.enabled }}
            - {name: metrics, containerPort: 9100}
            {{- end }}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          lifecycle:
            # Requests keep arriving until every proxy has removed the terminating Pod.
            preStop:
              exec: {command: [sleep, "5"]}
{{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "callup.metadata" $component | nindent 2 }}
spec:
  selector:
    {{- include "callup.selectorLabels" $component | nindent 4 }}
  ports:
    - {name: http, port: 8000, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "callup.metadata" $component | nindent 2 }}
spec:
  maxUnavailable: {{ $service.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "callup.selectorLabels" $component | nindent 6 }}
{{- end }}
