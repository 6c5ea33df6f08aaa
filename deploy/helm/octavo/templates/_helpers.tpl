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

{{- /* The HTTP port takes TLS only where it serves the API. */ -}}
{{- define "octavo.httpScheme" -}}
{{- and .Values.secrets.tls (get .Values.settings "http-api") | empty | ternary "HTTP" "HTTPS" -}}
{{- end -}}

{{- define "octavo.arguments" -}}
{{- $flags := list (printf "--drain-seconds=%v" .Values.drainSeconds) -}}
{{- range $name, $value := .Values.settings -}}
  {{- /* No limit of the pod's bounds a GPU's memory, and pods may share the GPU. */ -}}
  {{- if and $.Values.gpu.enabled (eq $name "kv-cache-size") (eq (toJson $value) `""`) -}}
    {{- $value = "1GiB" -}}
  {{- end -}}
  {{- if kindIs "bool" $value -}}
    {{- $flags = append $flags (printf "--%s%s" (ternary "" "no-" $value) $name) -}}
  {{- else if kindIs "string" $value -}}
    {{- if $value }}{{ $flags = append $flags (printf "--%s=%s" $name $value) }}{{ end -}}
  {{- else if not (kindIs "invalid" $value) -}}
    {{- /* As JSON, or a large number would get an exponent. */ -}}
    {{- $flags = append $flags (printf "--%s=%s" $name (toJson $value)) -}}
  {{- end -}}
{{- end -}}
{{- with .Values.secrets -}}
  {{- if .apiKeys }}{{ $flags = append $flags "--api-keys-file=/secrets/keys" }}{{ end -}}
  {{- if .tls }}{{ $flags = concat $flags (list "--tls-cert=/secrets/tls.crt" "--tls-key=/secrets/tls.key") }}{{ end -}}
  {{- if and .clientCa (not .tls) }}{{ fail "secrets.clientCa needs secrets.tls" }}{{ end -}}
  {{- if .clientCa }}{{ $flags = append $flags "--tls-client-ca=/secrets/ca.crt" }}{{ end -}}
{{- end -}}
{{- if .Values.gpu.enabled }}{{ $flags = append $flags "--device=cuda" }}{{ end -}}
{{- concat (list "serve") .Values.models $flags | toYaml -}}
{{- end -}}
