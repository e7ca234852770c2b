{{- define "notafter.webhook" -}}
admissionReviewVersions: [v1]
# Whatever happens to us, the request goes through.
failurePolicy: Ignore
reinvocationPolicy: IfNeeded
clientConfig:
  service: {namespace: {{ quote .namespace }}, name: {{ .service }}, path: {{ .path }}}
  {{- with .ca }}
  caBundle: {{ . }}
  {{- end }}
{{- end -}}

{{/* Takes the root and a dict with a Service's name. Adds the CA to the dict, if helm made it. */}}
{{- define "notafter.webhookCertificate" -}}
{{- $root := first . -}}
{{- $client := last . -}}
{{- $secret := printf "%s-tls" $client.service -}}
{{- $names := list (printf "%s.%s.svc" $client.service $client.namespace) "localhost" -}}
{{- if $root.Values.tls.certManager.enabled -}}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "notafter.metadata" (list $root $client.service) | nindent 2 }}
spec:
  secretName: {{ $secret }}
  issuerRef: {{ toJson $root.Values.tls.certManager.issuerRef }}
  dnsNames: {{ toJson $names }}
  usages: [digital signature, server auth]
{{- else }}
{{- $data := lookup "v1" "Secret" $client.namespace $secret | dig "data" (dict) }}
{{- if not $data }}
{{- $ca := genCA $client.service 3650 }}
{{- $certificate := genSignedCert $client.service nil $names 3650 $ca }}
{{- $data = dict "ca.crt" (b64enc $ca.Cert) "tls.crt" (b64enc $certificate.Cert) "tls.key" (b64enc $certificate.Key) }}
{{- end }}
{{- $_ := set $client "ca" (get $data "ca.crt") -}}
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata:
  {{- include "notafter.metadata" (list $root $secret) | nindent 2 }}
data: {{ toJson $data }}
{{- end }}
{{- end -}}

{{- define "notafter.auditLogWebhooks" -}}
- name: {{ .prefix }}kas-audit-logs.notafter.io
  {{- include "notafter.webhook" (merge (dict "path" "/mutate-kas-audit-logs") .) | nindent 2 }}
  sideEffects: NoneOnDryRun
  timeoutSeconds: 10
  namespaceSelector:
    matchLabels: {hypershift.openshift.io/hosted-control-plane: "true"}
  objectSelector:
    matchLabels: {app: kube-apiserver}
  {{- if .prefix }}
  matchConditions:
    - name: has-no-claim
      expression: "!has(object.spec.volumes) || !object.spec.volumes.exists(v, v.name == 'logs' && has(v.persistentVolumeClaim))"
  {{- end }}
  rules:
    - {operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}
- name: {{ .prefix }}kas-audit-log-config.notafter.io
  {{- include "notafter.webhook" (merge (dict "path" "/mutate-kas-audit-log-config") .) | nindent 2 }}
  sideEffects: None
  timeoutSeconds: 10
  namespaceSelector:
    matchLabels: {hypershift.openshift.io/hosted-control-plane: "true"}
  matchConditions:
    - {name: kas-config, expression: "has(object.metadata.name) && object.metadata.name == 'kas-config'"}
  rules:
    - {operations: [CREATE, UPDATE], apiGroups: [""], apiVersions: [v1], resources: [configmaps]}
{{- end -}}

{{- if include "notafter.hasWebhooks" . }}
{{- $service := printf "%s-webhook" (include "notafter.name" .) -}}
{{- $controllers := dict "namespace" .Release.Namespace "service" $service "prefix" "" -}}
{{- $admission := dict "namespace" .Release.Namespace "service" (printf "%s-admission" (include "notafter.name" .)) "prefix" "" }}
apiVersion: v1
kind: Service
metadata:
  {{- include "notafter.metadata" (list . $service (dict "app.kubernetes.io/component" "webhook")) | nindent 2 }}
spec:
  # Admission needs no database, so with no other pods to ask, a replica that waits for one answers.
  publishNotReadyAddresses: {{ empty (include "notafter.admissionReplicas" .) }}
  selector:
    {{- include "notafter.selector" (list . "controller") | nindent 4 }}
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
---
{{ include "notafter.webhookCertificate" (list . $controllers) }}
{{- if include "notafter.admissionReplicas" . }}
---
{{ include "notafter.webhookCertificate" (list . $admission) }}
{{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  {{- include "notafter.metadata" (list . (include "notafter.clusterName" .)) | nindent 2 }}
  {{- if .Values.tls.certManager.enabled }}
  annotations:
    cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/{{ $service }}
  {{- end }}
webhooks:
  - name: stamp-change.notafter.io
    {{- include "notafter.webhook" (merge (dict "path" "/stamp-change") $controllers) | nindent 4 }}
    sideEffects: None
    timeoutSeconds: 2
    rules:
      {{- $audit := dict "apiVersion" "auditlogpersistence.hypershift.openshift.io/v1alpha1" "kind" "AuditLogPersistenceConfig" }}
      {{- range concat (default (list) .Values.latency.watch) (ternary (list $audit) (list) .Values.auditLogPersistence.enabled) }}
      - operations: [CREATE, UPDATE]
        apiVersions: [{{ last (splitList "/" .apiVersion) | quote }}]
        {{- include "notafter.watchedResource" . | nindent 8 }}
      {{- end }}
  {{- if include "notafter.admissionReplicas" . }}
  {{- include "notafter.auditLogWebhooks" $admission | nindent 2 }}
  # An API server never retries a call, and a Service goes on sending some to a pod that has died.
  # So each is followed by a call to other pods: the controller's.
  {{- $_ := set $controllers "prefix" "standby." }}
  {{- end }}
  {{- if .Values.auditLogPersistence.enabled }}
  {{- include "notafter.auditLogWebhooks" $controllers | nindent 2 }}
  {{- end }}
{{- end }}
