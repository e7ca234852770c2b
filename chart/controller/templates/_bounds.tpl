{{/*
What `notafter config check` refuses, so that a bad upgrade fails in helm and not in a crashing pod.
fixtures/settings.yaml tests both against the same cases.
*/}}

{{/* Takes a setting's name and a Go duration, which may have days and weeks too, and gives nanoseconds. */}}
{{- define "notafter.nanoseconds" -}}
{{- $text := last . | toString -}}
{{- $epoch := toDate "2006-01-02T15:04:05Z07:00" "1970-01-01T00:00:00Z" -}}
{{- $inHours := regexReplaceAll "([0-9.]+)d" $text (repeat 24 "${1}h") -}}
{{- $inHours = regexReplaceAll "([0-9.]+)w" $inHours (repeat 168 "${1}h") -}}
{{/* dateModify leaves the date alone if it can't parse the duration. */}}
{{- $nanoseconds := (dateModify $inHours $epoch).UnixNano -}}
{{- if and (eq $nanoseconds 0) (not (regexMatch "^[+-]?(0|(0+(\\.0*)?(ns|us|µs|μs|ms|s|m|h))+)$" $inHours)) -}}
{{- fail (printf "%s: expected a duration such as 90m, 1h30m or 7d, not %q" (first .) $text) -}}
{{- end -}}
{{- $nanoseconds -}}
{{- end -}}

{{/* Takes a setting's name, its value, the least, the most, and those bounds in words. */}}
{{- define "notafter.between" -}}
{{- $value := index . 1 | int64 -}}
{{- if or (lt $value (index . 2 | int64)) (gt $value (index . 3 | int64)) -}}
{{- fail (printf "%s must be %s" (first .) (last .)) -}}
{{- end -}}
{{- end -}}

{{- define "notafter.isCidr" -}}
{{- $octet := "(25[0-5]|2[0-4][0-9]|1?[0-9]{1,2})" -}}
{{- $v4 := printf "(%s\\.){3}%s" $octet $octet -}}
{{- $address := regexReplaceAll (printf ":%s$" $v4) (first (splitList "/" .)) ":0:0" -}}
{{- $groups := regexFindAll "[0-9a-fA-F]+" $address -1 | len -}}
{{- $run := "([0-9a-fA-F]{1,4}(:[0-9a-fA-F]{1,4})*)" -}}
{{- $whole := and (eq $groups 8) (regexMatch (printf "^%s$" $run) $address) -}}
{{- $elided := and (lt $groups 8) (regexMatch (printf "^%s?::%s?$" $run $run) $address) -}}
{{- $isV6 := and (or $whole $elided) (regexMatch "^[^/]+/(12[0-8]|1[01][0-9]|[0-9]{1,2})$" .) -}}
{{- if or $isV6 (regexMatch (printf "^%s/(3[0-2]|[0-2]?[0-9])$" $v4) .) }}true{{ end -}}
{{- end -}}

{{- define "notafter.checkBounds" -}}
{{- $minute := 60000000000 -}}
{{- $hour := mul 60 $minute -}}
{{- $day := mul 24 $hour -}}
{{- $most := 9223372036854775807 -}}
{{- $monitoring := .Values.credentialMonitoring -}}
{{- $renewal := .Values.scheduledMaintenance.certRenewal -}}
{{- $interval := include "notafter.nanoseconds" (list "credentialMonitoring.inspectionInterval" $monitoring.inspectionInterval) -}}
{{- $maxAge := include "notafter.nanoseconds" (list "credentialMonitoring.observationMaxAge" $monitoring.observationMaxAge) -}}
{{- $renewalInterval := include "notafter.nanoseconds" (list "scheduledMaintenance.certRenewal.interval" $renewal.interval) -}}

{{- if $monitoring.enabled -}}
{{- include "notafter.between" (list "credentialMonitoring.inspectionInterval" $interval (mul 5 $minute) (mul 12 $hour) "from 5m to 12h") -}}
{{- include "notafter.between" (list "credentialMonitoring.observationMaxAge" $maxAge (mul 2 $interval) $day "from two inspection intervals to 24h") -}}
{{- include "notafter.between" (list "credentialMonitoring.warningDays" $monitoring.warningDays 9 120 "from 9 to 120") -}}
{{- end -}}
{{- include "notafter.between" (list "credentialMonitoring.observationMaxAge" $maxAge 1 $most "positive") -}}
{{- include "notafter.between" (list "credentialMonitoring.warningDays" $monitoring.warningDays 1 $most "positive") -}}

{{- if $renewal.enabled -}}
{{- include "notafter.between" (list "scheduledMaintenance.certRenewal.interval" $renewalInterval $hour $day "from 1h to 24h") -}}
{{- include "notafter.between" (list "scheduledMaintenance.certRenewal.thresholdDays" $renewal.thresholdDays 7 90 "from 7 to 90") -}}
{{- include "notafter.between" (list "scheduledMaintenance.certRenewal.maxConcurrent" $renewal.maxConcurrent 1 $most "at least 1") -}}
{{- if $monitoring.enabled -}}
{{- $least := add (mul $renewal.thresholdDays $day) (mul 2 $renewalInterval) -}}
{{- include "notafter.between" (list "credentialMonitoring.warningDays" (mul $monitoring.warningDays $day) $least $most "at least certRenewal.thresholdDays plus twice certRenewal.interval") -}}
{{- end -}}
{{- end -}}

{{- $lifetime := include "notafter.nanoseconds" (list "enrolment.identityLifetime" (include "notafter.identityLifetime" .)) -}}
{{- include "notafter.between" (list "enrolment.identityLifetime" $lifetime (div $minute 3) (mul 365 $day) "from 20s to 8760h") -}}

{{- with .Values.tenants.discovery -}}
{{- if .clusters -}}
{{- $_ := include "notafter.exportedLabels" (list "tenants.discovery.labels" .labels) -}}
{{- range .namespaces -}}
{{- if not (regexMatch "^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$" .) -}}
{{- fail (printf "tenants.discovery.namespaces: %q is not a namespace's name" .) -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{- if .nodes -}}
{{- include "notafter.between" (list "tenants.discovery.agentPort" .agentPort 1 65535 "from 1 to 65535") -}}
{{- include "notafter.between" (list "tenants.discovery.maxNodes" .maxNodes 1 500000 "from 1 to 500000") -}}
{{- range .allowedNetworks -}}
{{- if not (include "notafter.isCidr" .) -}}
{{- fail (printf "tenants.discovery.allowedNetworks: %q is not a CIDR such as 10.0.0.0/8" .) -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{- end -}}

{{- $kinds := list -}}
{{- range .Values.latency.watch -}}
{{- $kind := printf "%s.%s" .kind (regexReplaceAll "/?[^/]*$" .apiVersion "") | lower -}}
{{- if has $kind $kinds }}{{ fail (printf "latency.watch repeats %s" $kind) }}{{ end -}}
{{- $kinds = append $kinds $kind -}}
{{- end -}}

{{- $alertmanager := default (dict) .Values.alertmanager -}}
{{- $port := "(6553[0-5]|655[0-2][0-9]|65[0-4][0-9]{2}|6[0-4][0-9]{3}|[1-5]?[0-9]{1,4})" -}}
{{- $address := printf "^https?://([^/?]*@)?([^/?@:]+|\\[[0-9a-fA-F:.]+\\])(:%s)?(/[^?@]*)?$" $port -}}
{{- range $index, $url := $alertmanager.urls -}}
{{- if or (not (regexMatch $address $url)) (regexMatch "[\\s#\"'\\\\{}]" $url) -}}
{{- fail (printf "alertmanager.urls[%d] must be http(s)://[USER:PASSWORD@]HOST[:PORT][/PATH]" $index) -}}
{{- end -}}
{{- end -}}
{{- $taken := list "alertname" "severity" "tenant_cluster" "node" "credential" "kind" "state" "source" "reason" "identity" "replicas" "name" "cluster_labels" -}}
{{- range $alertmanager.labels -}}
{{- $label := first (splitList "=" .) -}}
{{- if or (has $label $taken) (hasPrefix "label_" $label) }}{{ fail (printf "alertmanager.labels: alerts have the label %s already" $label) }}{{ end -}}
{{- $taken = append $taken $label -}}
{{- end -}}

{{- range .Values.env -}}
{{- if hasPrefix "CERT_RENEWAL_" .name -}}
{{- fail (printf "env: %s is never read; use scheduledMaintenance.certRenewal" .name) -}}
{{- end -}}
{{- end -}}
{{- end -}}
