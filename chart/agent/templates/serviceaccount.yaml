{{- $join := include "notafter-agent.join" . | fromJson -}}
{{- if and $join.cluster (not $join.controllerCA) }}
{{- fail "join.cluster goes with join.controllerCA; a join token names its own cluster" }}
{{- end }}
{{- if $join.controllerCA }}
{{- if not $join.address }}
{{- fail "join.controllerCA needs join.address" }}
{{- end }}
{{- if or (contains "PRIVATE KEY" $join.controllerCA) (not (contains "BEGIN CERTIFICATE" $join.controllerCA)) }}
{{- fail "join.controllerCA takes certificates and no key: --set-file join.controllerCA=pki/ca.crt" }}
{{- end }}
{{- if ne .Release.Namespace "kube-system" }}
{{- fail "join.controllerCA needs the namespace kube-system, since no other's service account may enrol a node" }}
{{- end }}
# It has no role. Its token only shows the controller which node a pod is on.
apiVersion: v1
kind: ServiceAccount
metadata: {name: notafter-agent, namespace: kube-system}
automountServiceAccountToken: false
---
apiVersion: v1
kind: ConfigMap
metadata: {name: notafter-controller-ca, namespace: kube-system}
data:
  controller-ca.crt: {{ toJson $join.controllerCA }}
{{- end }}
