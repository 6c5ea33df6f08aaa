{{- /* The text of the file that `config` gives. */ -}}
{{- define "octavo.configText" -}}
{{- if kindIs "string" .Values.config -}}
  {{- .Values.config -}}
{{- else -}}
  {{- include "octavo.config" . | fromJson | toYaml }}{{ "\n" -}}
{{- end -}}
{{- end -}}

{{- /* Its content as JSON, without the keys and models that a null has removed. */ -}}
{{- define "octavo.config" -}}
{{- $config := .Values.config | default dict | deepCopy -}}
{{- if kindIs "string" $config -}}
  {{- $config = fromYaml $config -}}
  {{- with $config.Error }}{{ fail (printf "config is not YAML with keys and values. For a file, use --set-file. %s" .) }}{{ end -}}
{{- else if not (kindIs "map" $config) -}}
  {{- fail "config must be the file's keys and values, or its text" -}}
{{- end -}}
{{- if kindIs "map" $config.models -}}
  {{- range $name, $entry := $config.models -}}
    {{- if kindIs "invalid" $entry }}{{ $_ := unset $config.models $name }}{{ end -}}
  {{- end -}}
{{- end -}}
{{- range $key, $value := $config -}}
  {{- if kindIs "invalid" $value }}{{ $_ := unset $config $key }}{{ end -}}
{{- end -}}
{{- toJson $config -}}
{{- end -}}

{{- /* The name of the ConfigMap that has the file, if there is one. */ -}}
{{- define "octavo.configMap" -}}
{{- if .Values.config }}{{ include "octavo.name" . }}{{ else }}{{ .Values.existingConfigMap | default "" }}{{ end -}}
{{- end -}}

{{- /* Not empty if the models come from the file, and `env` leaves OCTAVO_MODELS to the chart. */ -}}
{{- define "octavo.clearsModels" -}}
{{- $clears := or (include "octavo.config" . | fromJson).models (and .Values.existingConfigMap (not .Values.models)) -}}
{{- range .Values.env }}{{ if eq .name "OCTAVO_MODELS" }}{{ $clears = false }}{{ end }}{{ end -}}
{{- if $clears }}true{{ end -}}
{{- end -}}

{{- /* Of what a server reads only as it starts. The rest reaches a model that the file names. */ -}}
{{- define "octavo.restartChecksum" -}}
{{- $config := include "octavo.config" . | fromJson -}}
{{- if $config.models -}}
  {{- $config = omit $config "models" "precision" "device" "replicas" "prefix_cache" "speculative_decoding" "guess" "truncate" "max_queue" "max_queue_bytes" "max_wait" -}}
{{- end -}}
{{- toJson $config | sha256sum -}}
{{- end -}}

{{- /* The key in the file for a flag's or a variable's name. */ -}}
{{- define "octavo.key" -}}
{{- $key := lower . | replace "-" "_" | trimPrefix "octavo_" | trimPrefix "no_" -}}
{{- eq $key "guess" | ternary "speculative_decoding" $key -}}
{{- end -}}

{{- /*
The `settings` that become flags, as JSON. A flag wins over the file, so one that is as values.yaml
has it gives way: to the same key in `config`, and to a ConfigMap that the chart cannot read.
*/ -}}
{{- define "octavo.settings" -}}
{{- $config := include "octavo.config" . | fromJson -}}
{{- $defaults := dict "http-api" false "log-format" "json" "max-connection-age" 120 -}}
{{- $flags := dict -}}
{{- range $name, $value := .Values.settings -}}
  {{- $isDefault := eq (toJson $value) (toJson (get $defaults $name)) -}}
  {{- /* With TLS, this one decides the probes' scheme. */ -}}
  {{- $isNeeded := and (eq $name "http-api") $.Values.secrets.tls -}}
  {{- $givesWay := or (hasKey $config (include "octavo.key" $name)) (and $.Values.existingConfigMap (not $isNeeded)) -}}
  {{- if not (or (has (toJson $value) (list "null" `""`)) (and $isDefault $givesWay)) -}}
    {{- $_ := set $flags $name $value -}}
  {{- end -}}
{{- end -}}
{{- toJson $flags -}}
{{- end -}}

{{- /* Stops at whatever would override the file, or would not work in this pod. */ -}}
{{- define "octavo.checkConfig" -}}
{{- $config := include "octavo.config" . | fromJson -}}
{{- if and .Values.config .Values.existingConfigMap -}}
  {{- fail "Set config or existingConfigMap, and not both" -}}
{{- end -}}

{{- $elsewhere := dict -}}
{{- range $name, $_ := include "octavo.settings" . | fromJson -}}
  {{- $_ := set $elsewhere (include "octavo.key" $name) (print "settings." $name) -}}
{{- end -}}
{{- range .Values.env -}}
  {{- if and (hasPrefix "OCTAVO_" .name) (or .value .valueFrom) -}}
    {{- $_ := set $elsewhere (include "octavo.key" .name) (print .name " in env") -}}
  {{- end -}}
{{- end -}}
{{- if .Values.models }}{{ $_ := set $elsewhere "models" "models" }}{{ end -}}
{{- with $elsewhere.config -}}
  {{- fail (printf "%s names a config file, and the chart mounts another. Keep one." .) -}}
{{- end -}}

{{- /* For each, the one value that agrees with the pod, and what to do about any other. */ -}}
{{- $secrets := .Values.secrets -}}
{{- $owned := dict
  "host" (list "0.0.0.0" "The image sets the address, which settings.host changes.")
  "grpc_port" (list 50051 "The Services use 50051.")
  "http_port" (list 8000 "The probes and the Services use 8000.")
  "drain_seconds" (list .Values.drainSeconds "Set drainSeconds, which the grace period follows.")
  "api_keys_file" (list (and $secrets.apiKeys "/secrets/keys") "Set secrets.apiKeys.")
  "tls_cert" (list (and $secrets.tls "/secrets/tls.crt") "Set secrets.tls.")
  "tls_key" (list (and $secrets.tls "/secrets/tls.key") "Set secrets.tls.")
  "tls_client_ca" (list (and $secrets.clientCa "/secrets/ca.crt") "Set secrets.clientCa.") -}}
{{- if .Values.gpu.enabled -}}
  {{- $_ := set $owned "device" (list "cuda" "gpu.enabled sets it. A model may have a device of its own.") -}}
{{- end -}}

{{- range $key, $value := $config -}}
  {{- if contains "-" $key -}}
    {{- fail (printf "config.%s must be written %s" $key (replace "-" "_" $key)) -}}
  {{- end -}}
  {{- with get $elsewhere (include "octavo.key" $key) -}}
    {{- fail (printf "config.%s is also given as %s. Keep it in one place." $key .) -}}
  {{- end -}}
  {{- with get $owned $key -}}
    {{- if ne (toString $value) (toString (first .)) -}}
      {{- fail (printf "Leave config.%s out. %s" $key (last .)) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}

{{- if and .Values.config (not $config) }}{{ fail "config has no settings and no models" }}{{ end -}}
{{- if and (hasKey $config "models") (not (and (kindIs "map" $config.models) $config.models)) -}}
  {{- fail "config.models must have at least one model, under its name, as in {translate: google-t5/t5-small}" -}}
{{- end -}}
{{- if kindIs "map" .Values.config }}{{ include "octavo.checkSpelling" $config.models }}{{ end -}}

{{- $path := .Values.readinessPath | default "" -}}
{{- if and $config.models (hasPrefix "/ready/" $path) -}}
  {{- $name := trimPrefix "/ready/" $path -}}
  {{- $asHelmReads := printf "%s: 0" $name | fromYaml | keys | first -}}
  {{- if not (or (hasKey $config.models $name) (hasKey $config.models $asHelmReads)) -}}
    {{- fail (printf "readinessPath names %s, which is not in config.models, so no pod would ever be ready" $name) -}}
  {{- end -}}
{{- end -}}
{{- end -}}

{{- /* Helm has read `no` as false and 1.10 as 1.1, and what was written is lost. */ -}}
{{- define "octavo.checkSpelling" -}}
{{- $cure := "Put it in quotes, or give config as text: --set-file config=octavo.yml" -}}
{{- range $name, $entry := . -}}
  {{- if regexMatch `^(true|false|-?(0|[1-9]\d*)(\.\d*[1-9])?(e[+-]\d+)?)$` $name -}}
    {{- fail (printf "config.models has a model called %s, which is what Helm makes of an unquoted no, on, 1.10 or the like. Put such a name in quotes. If it is the name that you want, give config as text: --set-file config=octavo.yml" $name) -}}
  {{- end -}}
  {{- $texts := dict "model" $entry -}}
  {{- if kindIs "map" $entry }}{{ $texts = pick $entry "model" "revision" }}{{ end -}}
  {{- range $key, $value := $texts -}}
    {{- if not (or (kindIs "string" $value) (kindIs "invalid" $value)) -}}
      {{- fail (printf "config.models.%s.%s must be text, and Helm has read it as %s. %s" $name $key (toJson $value) $cure) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- end -}}
