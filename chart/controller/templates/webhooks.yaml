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

{{- if include "notafter.hasWebhooks" . }}
{{- $service := printf "%s-webhook" (include "notafter.name" .) -}}
{{- $secret := printf "%s-tls" $service -}}
{{- $names := list (printf "%s.%s.svc" $service .Release.Namespace) "localhost" -}}
{{- $client := dict "namespace" .Release.Namespace "service" $service -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "notafter.metadata" (list . $service (dict "app.kubernetes.io/component" "webhook")) | nindent 2 }}
spec:
  # Admission needs no database, so a replica that waits for one still answers.
  publishNotReadyAddresses: true
  selector:
    {{- include "notafter.selector" (list . "controller") | nindent 4 }}
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
---
{{- if .Values.tls.certManager.enabled }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "notafter.metadata" (list . $service) | nindent 2 }}
spec:
  secretName: {{ $secret }}
  issuerRef: {{ toJson .Values.tls.certManager.issuerRef }}
  dnsNames: {{ toJson $names }}
  usages: [digital signature, server auth]
{{- else }}
{{- $data := lookup "v1" "Secret" .Release.Namespace $secret | dig "data" (dict) }}
{{- if not $data }}
{{- $ca := genCA $service 3650 }}
{{- $certificate := genSignedCert $service nil $names 3650 $ca }}
{{- $data = dict "ca.crt" (b64enc $ca.Cert) "tls.crt" (b64enc $certificate.Cert) "tls.key" (b64enc $certificate.Key) }}
{{- end }}
{{- $_ := set $client "ca" (get $data "ca.crt") }}
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata:
  {{- include "notafter.metadata" (list . $secret) | nindent 2 }}
data: {{ toJson $data }}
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
    {{- include "notafter.webhook" (merge (dict "path" "/stamp-change") $client) | nindent 4 }}
    sideEffects: None
    timeoutSeconds: 2
    rules:
      {{- $audit := dict "apiVersion" "auditlogpersistence.hypershift.openshift.io/v1alpha1" "kind" "AuditLogPersistenceConfig" }}
      {{- range concat (default (list) .Values.latency.watch) (ternary (list $audit) (list) .Values.auditLogPersistence.enabled) }}
      - operations: [CREATE, UPDATE]
        apiVersions: [{{ last (splitList "/" .apiVersion) | quote }}]
        {{- include "notafter.watchedResource" . | nindent 8 }}
      {{- end }}
  {{- if .Values.auditLogPersistence.enabled }}
  - name: kas-audit-logs.notafter.io
    {{- include "notafter.webhook" (merge (dict "path" "/mutate-kas-audit-logs") $client) | nindent 4 }}
    sideEffects: NoneOnDryRun
    timeoutSeconds: 10
    namespaceSelector:
      matchLabels: {hypershift.openshift.io/hosted-control-plane: "true"}
    objectSelector:
      matchLabels: {app: kube-apiserver}
    rules:
      - {operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}
  - name: kas-audit-log-config.notafter.io
    {{- include "notafter.webhook" (merge (dict "path" "/mutate-kas-audit-log-config") $client) | nindent 4 }}
    sideEffects: None
    timeoutSeconds: 10
    namespaceSelector:
      matchLabels: {hypershift.openshift.io/hosted-control-plane: "true"}
    matchConditions:
      - {name: kas-config, expression: "has(object.metadata.name) && object.metadata.name == 'kas-config'"}
    rules:
      - {operations: [CREATE, UPDATE], apiGroups: [""], apiVersions: [v1], resources: [configmaps]}
---
{{ .Files.Get "files/crd.yaml" }}
  {{- end }}
{{- end }}
