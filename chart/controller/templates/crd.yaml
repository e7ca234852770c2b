{{- if and .Values.auditLogPersistence.enabled (dig "installCRD" true .Values.auditLogPersistence) }}
{{- $crd := .Files.Get "files/crd.yaml" }}
{{- $live := lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" (fromYaml $crd).metadata.name }}
{{- $marks := dig "metadata" "annotations" (dict) $live }}
{{- $isOurs := and (eq (get $marks "meta.helm.sh/release-name") .Release.Name) (eq (get $marks "meta.helm.sh/release-namespace") .Release.Namespace) }}
{{- /* HyperShift's has this mark, also when it was applied over ours. */}}
{{- $isHyperShifts := hasKey $marks "controller-gen.kubebuilder.io/version" }}
{{- if or (not $live) (and $isOurs (not $isHyperShifts)) }}
{{ $crd }}
{{- end }}
{{- end }}
