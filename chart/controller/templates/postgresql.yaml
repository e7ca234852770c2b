{{- if not .Values.database.existingSecret }}
{{- $name := printf "%s-postgresql" (include "notafter.name" .) -}}
{{- $selector := include "notafter.selector" (list . "postgresql") -}}
{{- $metadata := include "notafter.metadata" (list . $name (fromYaml $selector)) -}}
{{- $password := lookup "v1" "Secret" .Release.Namespace $name | dig "data" "password" "" | b64dec | default (randAlphaNum 32) -}}
apiVersion: v1
kind: Secret
metadata:
  {{- $metadata | nindent 2 }}
  annotations:
    # The volume outlives the release, so its password must too.
    helm.sh/resource-policy: keep
data:
  password: {{ b64enc $password }}
  uri: {{ printf "postgres://notafter:%s@%s:5432/notafter" $password $name | b64enc }}
---
apiVersion: v1
kind: Service
metadata:
  {{- $metadata | nindent 2 }}
spec:
  clusterIP: None
  selector:
    {{- $selector | nindent 4 }}
  ports:
    - {name: postgresql, port: 5432}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- $metadata | nindent 2 }}
spec:
  serviceName: {{ $name }}
  selector:
    matchLabels:
      {{- $selector | nindent 6 }}
  template:
    metadata:
      labels:
        {{- $selector | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      securityContext:
        runAsNonRoot: true
        {{- /* An id that the platform assigns to the controller, it assigns here too. */}}
        {{- range $id := list "runAsUser" "runAsGroup" "fsGroup" }}
        {{- if not (kindIs "invalid" (index (default (dict) $.Values.podSecurityContext) $id)) }}
        {{ $id }}: 999
        {{- end }}
        {{- end }}
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: postgresql
          image: {{ .Values.database.bundled.image | quote }}
          env:
            - {name: POSTGRES_USER, value: notafter}
            - {name: PGDATA, value: /var/lib/postgresql/notafter}
            - name: POSTGRES_PASSWORD
              valueFrom:
                secretKeyRef: {name: {{ $name }}, key: password}
          ports:
            - {name: postgresql, containerPort: 5432}
          readinessProbe:
            exec:
              command: [pg_isready, --host, 127.0.0.1, --username, notafter]
          resources:
            requests: {cpu: 100m, memory: 256Mi}
          securityContext:
            {{- include "notafter.restricted" . | nindent 12 }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/postgresql}
            - {name: run, mountPath: /var/run/postgresql}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: run, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.database.bundled.storageClassName }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ .Values.database.bundled.size | quote }}}
{{- end }}
