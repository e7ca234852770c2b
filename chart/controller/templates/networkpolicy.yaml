{{- if .Values.metrics.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "notafter.metadata" (list . (include "notafter.name" .)) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "notafter.selector" (list . "controller") | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports:
        - {port: 9464}
      from:
        {{- range concat (list "monitoring" "dgxc-alloy") (default (list) .Values.metrics.networkPolicy.additionalNamespaces) | uniq }}
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: {{ quote . }}}
        {{- end }}
    # The API checks identities itself, and the API server that calls the webhooks is often no pod.
    - ports:
        - {port: 15004}
        - {port: 9443}
{{- end }}
