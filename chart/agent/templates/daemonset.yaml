{{- $selector := dict "app.kubernetes.io/name" "notafter-agent" "app.kubernetes.io/instance" .Release.Name | toJson -}}
{{- $paths := concat .Values.hostPaths (ternary (list "/proc") (list) .Values.hostProc.enabled) -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ printf "%s-agent" (trimSuffix "-agent" .Release.Name) }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{ $selector }}
spec:
  selector:
    matchLabels: {{ $selector }}
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata:
      labels: {{ $selector }}
    spec:
      hostNetwork: true
      automountServiceAccountToken: false
      enableServiceLinks: false
      priorityClassName: {{ quote .Values.priorityClassName }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      tolerations:
        - operator: Exists
      nodeSelector:
        kubernetes.io/os: linux
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: notafter.io/agent, operator: NotIn, values: [systemd]}
      containers:
        - name: agent
          image: {{ printf "%s:%v" .Values.image.repository (default .Chart.AppVersion .Values.image.tag) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - agent
            - --listen=[::]:{{ .Values.port }}
            - --tls-dir=/etc/notafter/tls
            - --root=/host
            - --node-name=$(NODE_NAME)
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
          ports:
            - {name: agent, containerPort: {{ .Values.port }}}
          readinessProbe:
            tcpSocket: {port: agent}
            periodSeconds: 30
          resources: {{ toJson .Values.resources }}
          securityContext:
            # The files are root's with mode 0600, and their owner needs no capability to read them.
            runAsUser: 0
            runAsGroup: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              {{- with .Values.addCapabilities }}
              add: {{ toJson . }}
              {{- end }}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: tls, mountPath: /etc/notafter/tls, readOnly: true}
            {{- range $index, $path := $paths }}
            - name: host-{{ $index }}
              mountPath: {{ printf "/host%s" $path | quote }}
              readOnly: true
              {{- if hasPrefix "/var/lib" $path }}
              # Otherwise this pod would hold on to other pods' volumes after they are unmounted.
              mountPropagation: HostToContainer
              {{- end }}
            {{- end }}
      volumes:
        - name: tls
          secret: {secretName: {{ quote .Values.tls.existingSecret }}, defaultMode: 256}
        {{- range $index, $path := $paths }}
        - name: host-{{ $index }}
          hostPath: {path: {{ quote $path }}, type: DirectoryOrCreate}
        {{- end }}
