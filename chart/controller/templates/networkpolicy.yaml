{{- if .Values.metrics.networkPolicy.enabled }}
{{- $name := include "notafter.name" . }}
{{- $components := ternary (list "controller" "admission") (list "controller") (not (empty (include "notafter.admissionReplicas" .))) }}
{{- range $component := $components }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "notafter.metadata" (list $ (ternary $name (printf "%s-%s" $name $component) (eq $component "controller"))) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "notafter.selector" (list $ $component) | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports:
        - {port: 9464}
      from:
        {{- range concat (list "monitoring" "dgxc-alloy") (default (list) $.Values.metrics.networkPolicy.additionalNamespaces) | uniq }}
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: {{ quote . }}}
        {{- end }}
    # The API checks identities itself, and the API server that calls the webhooks is often no pod.
    - ports:
        {{- if eq $component "controller" }}
        - {port: 15004}
        {{- end }}
        - {port: 9443}
{{- end }}
{{- end }}
