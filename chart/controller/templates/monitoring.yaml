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
      {{- if eq (.Values.serviceMonitor.detail | default "full") "summary" }}
      params:
        detail: [summary]
      {{- end }}
      # A target label called `node` must not displace the node that a series is about.
      honorLabels: true
      {{- with .Values.serviceMonitor.metricRelabelings }}
      metricRelabelings:
        {{- toYaml . | nindent 8 }}
      {{- end }}
{{- if include "notafter.admissionReplicas" . }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "notafter.metadata" (list . (printf "%s-admission" (include "notafter.name" .)) .Values.serviceMonitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "notafter.selector" (list . "admission") | nindent 6 }}
  endpoints:
    - port: metrics
      interval: {{ .Values.serviceMonitor.interval }}
      {{- with .Values.serviceMonitor.metricRelabelings }}
      metricRelabelings:
        {{- toYaml . | nindent 8 }}
      {{- end }}
{{- end }}
{{- end }}
{{- if .Values.credentialMonitoring.alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "notafter.metadata" (list . "nvke-credential-lifecycle" .Values.credentialMonitoring.alerts.labels) | nindent 2 }}
spec:
  {{- $joined := include "notafter.exportedLabels" (list "credentialMonitoring.alerts.clusterLabels" .Values.credentialMonitoring.alerts.clusterLabels) }}
  {{- $rules := .Files.Get "files/credential-alerts.yaml" | replace ", label_team, label_env" $joined }}
  {{- $rules | replace "https://example.com/notafter/runbook.md" (include "notafter.runbookUrl" .) | nindent 2 }}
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
