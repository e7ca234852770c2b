{{- if .Values.global.monitoring.enabled }}
{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "notafter.metadata" (list . (include "notafter.name" .) .Values.serviceMonitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "notafter.selector" (list . "controller") | nindent 6 }}
  endpoints:
    - port: metrics
      interval: {{ .Values.serviceMonitor.interval }}
      scrapeTimeout: {{ .Values.serviceMonitor.scrapeTimeout }}
      # A target label called `node` must not displace the node that a series is about.
      honorLabels: true
{{- end }}
{{- if .Values.credentialMonitoring.alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "notafter.metadata" (list . "nvke-credential-lifecycle" .Values.credentialMonitoring.alerts.labels) | nindent 2 }}
spec:
  {{- .Files.Get "files/credential-alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.grafanaDashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "notafter.metadata" (list . (printf "%s-dashboard" (include "notafter.name" .)) .Values.grafanaDashboard.labels) | nindent 2 }}
data:
  notafter.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
{{- end }}
