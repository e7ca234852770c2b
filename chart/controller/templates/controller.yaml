{{- $name := include "notafter.name" . -}}
{{- $selector := include "notafter.selector" (list . "controller") -}}
{{- $settings := include "notafter.settings" . -}}
{{- $hasWebhooks := include "notafter.hasWebhooks" . -}}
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
      enableServiceLinks: false
      {{- range $key := list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" }}
      {{- with get $.Values $key }}
      {{ $key }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- $selector | nindent 14 }}
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      containers:
        - name: controller
          image: {{ printf "%s:%v" .Values.image.repository (default .Chart.AppVersion .Values.image.tag) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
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
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            {{- range .Values.env }}
            - {{ ternary (merge (dict "value" (toString .value)) .) . (hasKey . "value") | toJson }}
            {{- end }}
          ports:
            - {name: api, containerPort: 15004}
            - {name: metrics, containerPort: 9464}
            {{- if $hasWebhooks }}
            - {name: webhook, containerPort: 9443}
            {{- end }}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 3
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{ toJson .Values.resources }}
          securityContext:
            {{- include "notafter.restricted" . | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /etc/notafter/config, readOnly: true}
            - {name: tls, mountPath: /etc/notafter/tls, readOnly: true}
            {{- if $hasWebhooks }}
            - {name: webhook, mountPath: /etc/notafter/webhook, readOnly: true}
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
