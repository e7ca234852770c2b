{{- $name := include "notafter.name" . -}}
{{- $tenants := .Values.tenants -}}
{{- $everywhere := and $tenants.discovery.clusters (not $tenants.discovery.namespaces) -}}

{{/* The verbs on Secrets in each namespace. */}}
{{- $secrets := dict -}}
{{- range append (default (list) .Values.rbac.secretNamespaces) .Release.Namespace -}}
{{- if $tenants.publishKubeconfigs }}{{ $_ := set $secrets . (list "get" "create" "update") }}
{{- else if or $.Values.credentialMonitoring.enabled $tenants.discovery.nodes }}{{ $_ := set $secrets . (list "get") }}
{{- end -}}
{{- end -}}
{{- if $tenants.discovery.clusters -}}
{{- range $tenants.discovery.namespaces -}}
{{- $_ := set $secrets . (concat (default (list) (get $secrets .)) (list "get" "list" "watch") | uniq) -}}
{{- end -}}
{{- end -}}

apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "notafter.metadata" (list . $name) | nindent 2 }}
{{- range $namespace, $verbs := $secrets }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "notafter.metadata" (list $ (include "notafter.clusterName" $)) | nindent 2 }}
  namespace: {{ quote $namespace }}
rules:
  - {apiGroups: [""], resources: [secrets], verbs: {{ toJson $verbs }}}
  {{- if and $tenants.discovery.clusters $tenants.discovery.labels (has $namespace (default (list) $tenants.discovery.namespaces)) }}
  - {apiGroups: [cluster.x-k8s.io], resources: [clusters], verbs: [list, watch]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "notafter.metadata" (list $ (include "notafter.clusterName" $)) | nindent 2 }}
  namespace: {{ quote $namespace }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ include "notafter.clusterName" $ }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote $.Release.Namespace }}}
{{- end }}
{{- if or $everywhere (include "notafter.hasWebhooks" .) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "notafter.metadata" (list . (include "notafter.clusterName" .)) | nindent 2 }}
rules:
  {{- if $everywhere }}
  - {apiGroups: [""], resources: [secrets], verbs: [get, list, watch]}
  {{- if $tenants.discovery.labels }}
  - {apiGroups: [cluster.x-k8s.io], resources: [clusters], verbs: [list, watch]}
  {{- end }}
  {{- end }}
  {{- range .Values.latency.watch }}
  - verbs: [list, watch]
    {{- include "notafter.watchedResource" . | nindent 4 }}
  {{- end }}
  {{- if .Values.auditLogPersistence.enabled }}
  - {apiGroups: [auditlogpersistence.hypershift.openshift.io], resources: [auditlogpersistenceconfigs], verbs: [list, watch]}
  - {apiGroups: [auditlogpersistence.hypershift.openshift.io], resources: [auditlogpersistenceconfigs/status], verbs: [patch]}
  - {apiGroups: [""], resources: [namespaces], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [get, list, watch]}
  - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshotclasses], verbs: [list]}
  - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshots], verbs: [list, watch, create, delete]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "notafter.metadata" (list . (include "notafter.clusterName" .)) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ include "notafter.clusterName" . }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}
{{- end }}
