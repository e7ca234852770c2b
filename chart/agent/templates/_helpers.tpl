{{/* The join values with their defaults, which `helm upgrade --reuse-values` from 0.1.0 lacks. */}}
{{- define "notafter-agent.join" -}}
{{- $defaults := dict "tokenSecret" "notafter-join-token" "stateDir" "/var/lib/notafter/agent" "reach" "listen" "relayLabel" "node-role.kubernetes.io/control-plane" -}}
{{- merge (dict) (default (dict) .Values.join) $defaults | toJson -}}
{{- end -}}
