{{- $paths := concat .Values.hostPaths (ternary (list "/proc") (list) .Values.hostProc.enabled) -}}
{{- $join := include "notafter-agent.join" . | fromJson -}}
{{- if and (ne $join.reach "listen") (not $join.address) }}
{{- fail "join.reach needs join.address, since only an agent that enrols can dial out" }}
{{- end }}
{{- $hasRelays := eq $join.reach "relay" }}
{{- range $part := ternary (list "agent" "relay") (list "agent") $hasRelays }}
{{- $selector := dict "app.kubernetes.io/name" (printf "notafter-%s" $part) "app.kubernetes.io/instance" $.Release.Name | toJson }}
{{- $isRelay := eq $part "relay" }}
{{- $listens := not (or $isRelay (eq $join.reach "dial-out")) }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ printf "%s-%s" (trimSuffix "-agent" $.Release.Name) $part }}
  namespace: {{ quote $.Release.Namespace }}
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
      {{- if $join.controllerCA }}
      serviceAccountName: notafter-agent
      {{- end }}
      automountServiceAccountToken: false
      enableServiceLinks: false
      priorityClassName: {{ quote $.Values.priorityClassName }}
      imagePullSecrets: {{ toJson $.Values.imagePullSecrets }}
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
                  {{- if $hasRelays }}
                  - {key: {{ quote $join.relayLabel }}, operator: {{ ternary "Exists" "DoesNotExist" $isRelay }}}
                  {{- end }}
      containers:
        - name: agent
          image: {{ printf "%s:%v" $.Values.image.repository (default $.Chart.AppVersion $.Values.image.tag) | quote }}
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          command: [/usr/local/bin/notafter-agent]
          args:
            {{- if $listens }}
            - --listen=[::]:{{ $.Values.port }}
            {{- else }}
            - --dial-out
            {{- end }}
            {{- if $isRelay }}
            - --relay
            {{- end }}
            {{- if $join.address }}
            - {{ printf "--join=%s" $join.address | quote }}
            {{- if $join.controllerCA }}
            - --service-account-dir=/etc/notafter/join
            - --controller-ca=/etc/notafter/join/controller-ca.crt
            {{- with $join.cluster }}
            - {{ printf "--cluster=%s" . | quote }}
            {{- end }}
            {{- else }}
            - --token-file=/etc/notafter/join/token
            {{- end }}
            - --state-dir=/var/lib/notafter/agent
            {{- if $listens }}
            - --advertise=$(NODE_IP)
            {{- end }}
            {{- else }}
            - --tls-dir=/etc/notafter/tls
            {{- end }}
            - --root=/host
            - --live
            - --node-name=$(NODE_NAME)
            {{- if $.Values.reportMetadata }}
            - --report-metadata
            {{- end }}
            {{- range $file := $.Values.extraFiles }}
            {{- $isMounted := false }}
            {{- range $.Values.hostPaths }}
            {{- $isMounted = or $isMounted (hasPrefix (printf "%s/" (trimSuffix "/" .)) $file) }}
            {{- end }}
            {{- if not $isMounted }}
            {{- fail (printf "extraFiles: %s is not under any of hostPaths; add its folder there" $file) }}
            {{- end }}
            - {{ printf "--extra-file=%s" $file | quote }}
            {{- end }}
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            {{- if $join.address }}
            - name: NODE_IP
              valueFrom:
                fieldRef: {fieldPath: status.hostIP}
            {{- end }}
            {{- with $join.httpsProxy }}
            - {name: HTTPS_PROXY, value: {{ quote . }}}
            {{- end }}
          {{- if $listens }}
          ports:
            - {name: agent, containerPort: {{ $.Values.port }}}
          readinessProbe:
            tcpSocket: {port: agent}
            periodSeconds: 30
          {{- end }}
          resources: {{ toJson $.Values.resources }}
          securityContext:
            # The files are root's with mode 0600, and their owner needs no capability to read them.
            runAsUser: 0
            runAsGroup: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              {{- with $.Values.addCapabilities }}
              add: {{ toJson . }}
              {{- end }}
            seccompProfile: {type: RuntimeDefault}
            {{- with $.Values.seLinuxOptions }}
            seLinuxOptions: {{ toJson . }}
            {{- end }}
          volumeMounts:
            {{- if $join.address }}
            - {name: join, mountPath: /etc/notafter/join, readOnly: true}
            - {name: state, mountPath: /var/lib/notafter/agent}
            {{- else }}
            - {name: tls, mountPath: /etc/notafter/tls, readOnly: true}
            {{- end }}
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
        {{- if $join.address }}
        - name: join
          {{- if $join.controllerCA }}
          projected:
            defaultMode: 256
            sources:
              # With this audience, the cluster's own API server does not accept it.
              - serviceAccountToken: {path: token, audience: notafter, expirationSeconds: 3600}
              - configMap: {name: kube-root-ca.crt}
              - configMap: {name: notafter-controller-ca}
          {{- else }}
          secret: {secretName: {{ quote $join.tokenSecret }}, defaultMode: 256, optional: true}
          {{- end }}
        - name: state
          hostPath: {path: {{ quote $join.stateDir }}, type: DirectoryOrCreate}
        {{- else }}
        - name: tls
          secret: {secretName: {{ quote $.Values.tls.existingSecret }}, defaultMode: 256}
        {{- end }}
        {{- range $index, $path := $paths }}
        - name: host-{{ $index }}
          hostPath: {path: {{ quote $path }}, type: DirectoryOrCreate}
        {{- end }}
{{- end }}
