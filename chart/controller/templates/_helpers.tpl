{{- define "notafter.name" -}}
{{- ternary .Release.Name (printf "%s-notafter" .Release.Name) (contains "notafter" .Release.Name) | trunc 40 | trimSuffix "-" -}}
{{- end -}}

{{/* For cluster-scoped objects, which two releases must not share. */}}
{{- define "notafter.clusterName" -}}
{{ include "notafter.name" . }}-{{ .Release.Namespace }}
{{- end -}}

{{/* Takes the root and a component. */}}
{{- define "notafter.selector" -}}
app.kubernetes.io/name: notafter
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end -}}

{{/* Takes the root, an object's name, and labels to add. */}}
{{- define "notafter.metadata" -}}
{{- $root := first . -}}
{{- $own := include "notafter.selector" (list $root "controller") | fromYaml -}}
{{- $_ := set $own "app.kubernetes.io/version" $root.Chart.AppVersion -}}
{{- $_ := set $own "app.kubernetes.io/managed-by" $root.Release.Service -}}
name: {{ index . 1 | quote }}
labels:
  {{- range $key, $value := merge (dict) (default (dict) (first (slice . 2))) $own }}
  {{ $key }}: {{ $value | toString | quote }}
  {{- end }}
{{- end -}}

{{- define "notafter.restricted" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities:
  drop: [ALL]
{{- end -}}

{{- define "notafter.hasWebhooks" -}}
{{- if or .Values.auditLogPersistence.enabled .Values.latency.watch }}true{{ end -}}
{{- end -}}

{{/* The API group and the resource of one entry of latency.watch, as the fields of a rule. */}}
{{- define "notafter.watchedResource" -}}
{{- $plural := printf "%ss" (lower .kind) -}}
{{- $plural = regexReplaceAll "(s|x|ch|sh)s$" $plural "${1}es" -}}
{{- $plural = regexReplaceAll "([^aeiou])ys$" $plural "${1}ies" -}}
apiGroups: [{{ ternary (first (splitList "/" .apiVersion)) "" (contains "/" .apiVersion) | quote }}]
resources: [{{ default $plural .resource | quote }}]
{{- end -}}

{{- define "notafter.settings" -}}
{{- include "notafter.checkBounds" . -}}
{{- $monitoring := .Values.credentialMonitoring -}}
{{- $renewal := .Values.scheduledMaintenance.certRenewal -}}
{{- $discovery := .Values.tenants.discovery -}}
api:
  listen: "[::]:15004"
metrics:
  listen: "[::]:9464"
tls:
  dir: /etc/notafter/tls
{{- if include "notafter.hasWebhooks" . }}
webhook:
  listen: "[::]:9443"
  tlsDir: /etc/notafter/webhook
{{- end }}
web:
  enabled: {{ .Values.web.enabled }}
log:
  format: {{ .Values.log.format }}
credentialMonitoring:
  enabled: {{ $monitoring.enabled }}
  inspectionInterval: {{ $monitoring.inspectionInterval | quote }}
  observationMaxAge: {{ $monitoring.observationMaxAge | quote }}
  warningDays: {{ int $monitoring.warningDays }}
certRenewal:
  controllerEnabled: {{ $renewal.enabled }}
  interval: {{ $renewal.interval | quote }}
  thresholdDays: {{ int $renewal.thresholdDays }}
  maxConcurrent: {{ int $renewal.maxConcurrent }}
tenants:
  kubeconfigDir: {{ default "" .Values.tenants.kubeconfigDir | quote }}
  publishKubeconfigs: {{ .Values.tenants.publishKubeconfigs }}
  discovery:
    clusters: {{ $discovery.clusters }}
    namespaces: {{ default (list) $discovery.namespaces | toJson }}
    nodes: {{ $discovery.nodes }}
    agentPort: {{ int $discovery.agentPort }}
    maxNodes: {{ int $discovery.maxNodes }}
    allowedNetworks: {{ default (list) $discovery.allowedNetworks | toJson }}
latency:
  watch: {{ if not .Values.latency.watch }}[]{{ end }}
    {{- range .Values.latency.watch }}
    - {{ pick . "apiVersion" "kind" | toJson }}
    {{- end }}
{{- end -}}
