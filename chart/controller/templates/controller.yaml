{{- $name := include "notafter.name" . -}}
{{- $selector := include "notafter.selector" (list . "controller") -}}
{{- $settings := include "notafter.settings" . -}}
{{- $hasWebhooks := include "notafter.hasWebhooks" . -}}
{{- if and .Values.database.caSecret (not .Values.database.existingSecret) -}}
{{- fail "database.caSecret needs database.existingSecret, since the bundled PostgreSQL has no TLS" -}}
{{- end -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "notafter.metadata" (list . (default "nvke-controller-config" .Values.controllerConfig.name)) | nindent 2 }}
data:
  config.yaml: |
    {{- $settings | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "notafter.metadata" (list . $name) | nindent 2 }}
spec:
  replicas: {{ .Values.replicaCount }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      {{- $selector | nindent 6 }}
  template:
    metadata:
      labels:
        {{- $selector | nindent 8 }}
      annotations:
        {{- merge (dict "checksum/config" (sha256sum $settings)) .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ $name }}
      {{- include "notafter.placement" (list . "controller") | nindent 6 }}
      containers:
        - name: controller
          {{- include "notafter.container" . | nindent 10 }}
          args:
            - controller
            - --config
            - /etc/notafter/config/config.yaml
            {{- if .Values.auditLogPersistence.enabled }}
            - --enable-audit-log-persistence
            {{- end }}
          env:
            - name: NOTAFTER_DATABASE_URL
              valueFrom:
                secretKeyRef:
                  name: {{ default (printf "%s-postgresql" $name) .Values.database.existingSecret | quote }}
                  key: uri
            {{- if .Values.database.caSecret }}
            - {name: PGSSLMODE, value: verify-full}
            - {name: PGSSLROOTCERT, value: /etc/notafter/database/ca.crt}
            {{- end }}
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            {{- range .Values.env }}
            - {{ include "notafter.variable" . }}
            {{- end }}
          ports:
            - {name: api, containerPort: 15004}
            - {name: metrics, containerPort: 9464}
            {{- if $hasWebhooks }}
            - {name: webhook, containerPort: 9443}
            {{- end }}
          resources: {{ toJson .Values.resources }}
          volumeMounts:
            - {name: config, mountPath: /etc/notafter/config, readOnly: true}
            - {name: tls, mountPath: /etc/notafter/tls, readOnly: true}
            {{- if $hasWebhooks }}
            - {name: webhook, mountPath: /etc/notafter/webhook, readOnly: true}
            {{- end }}
            {{- if .Values.database.caSecret }}
            - {name: database-ca, mountPath: /etc/notafter/database, readOnly: true}
            {{- end }}
            {{- range .Values.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ default "nvke-controller-config" .Values.controllerConfig.name | quote }}}
        - name: tls
          secret: {secretName: {{ .Values.tls.existingSecret | quote }}, defaultMode: 288}
        {{- if $hasWebhooks }}
        - name: webhook
          secret: {secretName: {{ $name }}-webhook-tls, defaultMode: 288}
        {{- end }}
        {{- with .Values.database.caSecret }}
        - name: database-ca
          # An operator's Secret often holds the CA's key too.
          secret: {secretName: {{ quote . }}, items: [{key: ca.crt, path: ca.crt}]}
        {{- end }}
        {{- range .Values.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "notafter.metadata" (list . $name) | nindent 2 }}
spec:
  selector:
    {{- $selector | nindent 4 }}
  ports:
    - {name: api, port: 15004, targetPort: api}
    - {name: metrics, port: 9464, targetPort: metrics}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "notafter.metadata" (list . $name) | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- $selector | nindent 6 }}
{{- if .Values.tls.certManager.enabled }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "notafter.metadata" (list . $name) | nindent 2 }}
spec:
  secretName: {{ .Values.tls.existingSecret | quote }}
  issuerRef: {{ toJson .Values.tls.certManager.issuerRef }}
  dnsNames: [controller.notafter.internal]
  usages: [digital signature, server auth, client auth]
  privateKey: {algorithm: ECDSA, rotationPolicy: Always}
{{- end }}
