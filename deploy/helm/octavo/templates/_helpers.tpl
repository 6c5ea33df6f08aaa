{{- define "octavo.name" -}}
{{- $name := contains "octavo" .Release.Name | ternary .Release.Name (printf "%s-octavo" .Release.Name) -}}
{{- /* Short enough to take "-headless". */ -}}
{{- $name | trunc 54 | trimSuffix "-" -}}
{{- end -}}

{{- define "octavo.selector" -}}
app.kubernetes.io/name: octavo
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "octavo.labels" -}}
{{ include "octavo.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{- /* Not empty if the HTTP port serves the API. The file may spell true as a flag's value may. */ -}}
{{- define "octavo.httpApi" -}}
{{- $inFile := get (include "octavo.config" . | fromJson) "http_api" | toString | lower -}}
{{- if or (get .Values.settings "http-api") (has $inFile (list "true" "t" "yes" "y" "on" "1")) }}true{{ end -}}
{{- end -}}

{{- /* The HTTP port takes TLS only where it serves the API. */ -}}
{{- define "octavo.httpScheme" -}}
{{- and .Values.secrets.tls (include "octavo.httpApi" .) | empty | ternary "HTTP" "HTTPS" -}}
{{- end -}}

{{- define "octavo.arguments" -}}
{{- $flags := list (printf "--drain-seconds=%v" .Values.drainSeconds) -}}
{{- range $name, $value := include "octavo.settings" . | fromJson -}}
  {{- if kindIs "bool" $value -}}
    {{- $flags = append $flags (printf "--%s%s" (ternary "" "no-" $value) $name) -}}
  {{- else if kindIs "string" $value -}}
    {{- $flags = append $flags (printf "--%s=%s" $name $value) -}}
  {{- else -}}
    {{- /* As JSON, or a large number would get an exponent. */ -}}
    {{- $flags = append $flags (printf "--%s=%s" $name (toJson $value)) -}}
  {{- end -}}
{{- end -}}
{{- if include "octavo.configMap" . }}{{ $flags = append $flags "--config=/config/octavo.yml" }}{{ end -}}
{{- /* The chart cannot read that file, which must not move the ports from under the probes. */ -}}
{{- if .Values.existingConfigMap }}{{ $flags = concat $flags (list "--grpc-port=50051" "--http-port=8000") }}{{ end -}}
{{- with .Values.secrets -}}
  {{- if .apiKeys }}{{ $flags = append $flags "--api-keys-file=/secrets/keys" }}{{ end -}}
  {{- if .tls }}{{ $flags = concat $flags (list "--tls-cert=/secrets/tls.crt" "--tls-key=/secrets/tls.key") }}{{ end -}}
  {{- if and .clientCa (not .tls) }}{{ fail "secrets.clientCa needs secrets.tls" }}{{ end -}}
  {{- if .clientCa }}{{ $flags = append $flags "--tls-client-ca=/secrets/ca.crt" }}{{ end -}}
{{- end -}}
{{- if .Values.gpu.enabled }}{{ $flags = append $flags "--device=cuda" }}{{ end -}}
{{- concat (list "serve") .Values.models $flags | toYaml -}}
{{- end -}}
