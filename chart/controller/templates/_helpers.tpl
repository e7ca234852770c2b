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

{{/*
How many pods serve only the webhooks; empty for none. The default is repeated here, like the
others under auditLogPersistence, since `helm upgrade --reuse-values` leaves new values unset.
*/}}
{{- define "notafter.admissionReplicas" -}}
{{- $count := dig "webhooks" "replicaCount" 2 .Values.auditLogPersistence | int -}}
{{- if and .Values.auditLogPersistence.enabled $count }}{{ $count }}{{ end -}}
{{- end -}}

{{/* What every pod of ours has. Takes the root and a component. */}}
{{- define "notafter.placement" -}}
{{- $values := (first .).Values -}}
enableServiceLinks: false
{{- range $key := list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" }}
{{- with get $values $key }}
{{ $key }}: {{ toJson . }}
{{- end }}
{{- end }}
topologySpreadConstraints:
  - topologyKey: kubernetes.io/hostname
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels:
        {{- include "notafter.selector" . | nindent 8 }}
securityContext:
  {{- toYaml $values.podSecurityContext | nindent 2 }}
{{- end -}}

{{- define "notafter.container" -}}
image: {{ printf "%s:%v" .Values.image.repository (default .Chart.AppVersion .Values.image.tag) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
readinessProbe:
  httpGet: {path: /readyz, port: metrics}
  periodSeconds: 3
  timeoutSeconds: 3
livenessProbe:
  httpGet: {path: /healthz, port: metrics}
  timeoutSeconds: 5
  failureThreshold: 6
securityContext:
  {{- include "notafter.restricted" . | nindent 2 }}
{{- end -}}

{{/* One item of `env`, whose value may have been written as a number. */}}
{{- define "notafter.variable" -}}
{{- ternary (merge (dict "value" (toString .value)) .) . (hasKey . "value") | toJson -}}
{{- end -}}

{{/* The API group and the resource of one entry of latency.watch, as the fields of a rule. */}}
{{- define "notafter.watchedResource" -}}
{{- $plural := printf "%ss" (lower .kind) -}}
{{- $plural = regexReplaceAll "(s|x|ch|sh)s$" $plural "${1}es" -}}
{{- $plural = regexReplaceAll "([^aeiou])ys$" $plural "${1}ies" -}}
apiGroups: [{{ ternary (first (splitList "/" .apiVersion)) "" (contains "/" .apiVersion) | quote }}]
resources: [{{ default $plural .resource | quote }}]
{{- end -}}

{{- define "notafter.runbookUrl" -}}
{{- dig "alerts" "runbookUrl" "https://example.com/notafter/runbook.md" .Values.credentialMonitoring -}}
{{- end -}}

{{/* `helm upgrade --reuse-values` from 0.1.0 gives no enrolment section. */}}
{{- define "notafter.identityLifetime" -}}
{{- dig "identityLifetime" "720h" (default (dict) .Values.enrolment) -}}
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
enrolment:
  identityLifetime: {{ include "notafter.identityLifetime" . | quote }}
tenants:
  kubeconfigDir: {{ default "" .Values.tenants.kubeconfigDir | quote }}
  publishKubeconfigs: {{ .Values.tenants.publishKubeconfigs }}
  discovery:
    clusters: {{ $discovery.clusters }}
    namespaces: {{ default (list) $discovery.namespaces | toJson }}
    labels: {{ default (list) $discovery.labels | toJson }}
    nodes: {{ $discovery.nodes }}
    agentPort: {{ int $discovery.agentPort }}
    maxNodes: {{ int $discovery.maxNodes }}
    allowedNetworks: {{ default (list) $discovery.allowedNetworks | toJson }}
{{- $alertmanager := default (dict) .Values.alertmanager }}
{{- $targetLabels := list (printf "job=%s" (include "notafter.name" .)) (printf "namespace=%s" .Release.Namespace) }}
alertmanager:
  urls: {{ default (list) $alertmanager.urls | toJson }}
  labels: {{ default $targetLabels $alertmanager.labels | toJson }}
  runbookUrl: {{ include "notafter.runbookUrl" . | quote }}
latency:
  watch: {{ if not .Values.latency.watch }}[]{{ end }}
    {{- range .Values.latency.watch }}
    - {{ pick . "apiVersion" "kind" | toJson }}
    {{- end }}
{{- end -}}

{{/* Checks (KEY, NAMES) as names of a cluster's labels, and gives ", label_NAME" for each. */}}
{{- define "notafter.exportedLabels" -}}
{{- $key := first . -}}
{{- $exported := list -}}
{{- range last . -}}
{{- if not (regexMatch "^[a-zA-Z0-9]([-_./a-zA-Z0-9]{0,61}[a-zA-Z0-9])?$" (trim .)) -}}
{{- fail (printf "%s: %q is not a valid label name" $key .) -}}
{{- end -}}
{{- $name := print "label_" (regexReplaceAll "[-./]" (trim .) "_") -}}
{{- if has $name $exported }}{{ fail (printf "%s: two labels would both be %s in Prometheus" $key $name) }}{{ end -}}
{{- $exported = append $exported $name -}}
, {{ $name }}
{{- end -}}
{{- if gt (len $exported) 16 }}{{ fail (printf "%s: a cluster has at most 16 labels" $key) }}{{ end -}}
{{- end -}}
