{{- with include "notafter.admissionReplicas" . }}
{{- $name := printf "%s-admission" (include "notafter.name" $) -}}
{{- $clusterName := printf "%s-admission" (include "notafter.clusterName" $) -}}
{{- $component := dict "app.kubernetes.io/component" "admission" -}}
{{- $selector := include "notafter.selector" (list $ "admission") -}}
{{- $resources := dict "requests" (dict "cpu" "10m" "memory" "32Mi") "limits" (dict "memory" "256Mi") }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "notafter.metadata" (list $ $name $component) | nindent 2 }}
spec:
  replicas: {{ . }}
  # Time for the API servers to learn of a new pod, before an old one is told to go.
  minReadySeconds: 5
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      {{- $selector | nindent 6 }}
  template:
    metadata:
      labels:
        {{- $selector | nindent 8 }}
      annotations: {{ toJson $.Values.podAnnotations }}
    spec:
      serviceAccountName: {{ $name }}
      {{- include "notafter.placement" (list $ "admission") | nindent 6 }}
      containers:
        - name: webhooks
          {{- include "notafter.container" $ | nindent 10 }}
          # Not the controller's settings, so that a change to those leaves these pods running.
          args:
            - webhooks
            - --enable-audit-log-persistence
            - --set=webhook.listen=[::]:9443
            - --set=webhook.tlsDir=/etc/notafter/webhook
            - --set=metrics.listen=[::]:9464
            - --set=log.format={{ $.Values.log.format }}
          env:
            {{- range $.Values.env }}
            {{- if regexMatch "^(RUST_LOG$|OTEL_)" .name }}
            - {{ include "notafter.variable" . }}
            {{- end }}
            {{- end }}
          ports:
            - {name: webhook, containerPort: 9443}
            - {name: metrics, containerPort: 9464}
          resources: {{ dig "webhooks" "resources" $resources $.Values.auditLogPersistence | toJson }}
          volumeMounts:
            - {name: webhook, mountPath: /etc/notafter/webhook, readOnly: true}
      volumes:
        - name: webhook
          secret: {secretName: {{ $name }}-tls, defaultMode: 288}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "notafter.metadata" (list $ $name $component) | nindent 2 }}
spec:
  selector:
    {{- $selector | nindent 4 }}
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
    - {name: metrics, port: 9464, targetPort: metrics}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "notafter.metadata" (list $ $name $component) | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- $selector | nindent 6 }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "notafter.metadata" (list $ $name $component) | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "notafter.metadata" (list $ $clusterName $component) | nindent 2 }}
rules:
  - {apiGroups: [auditlogpersistence.hypershift.openshift.io], resources: [auditlogpersistenceconfigs], verbs: [list, watch]}
  - {apiGroups: [""], resources: [namespaces], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, create]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "notafter.metadata" (list $ $clusterName $component) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $clusterName }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote $.Release.Namespace }}}
{{- end }}
