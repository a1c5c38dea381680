{{/* The chosen controllers as `addons` and `stock`. */}}
{{- define "kcm.controllers" -}}
{{- if not .Values.controllers }}{{ fail "controllers: name at least one, as in --set 'controllers={vpa-butler}'" }}{{ end }}
{{- $addons := list }}
{{- $stock := list }}
{{- range .Values.controllers }}
  {{- if not (regexMatch "^[a-z][a-z-]*$" .) }}
    {{- fail (printf "controllers: %q is not the lower-case name of one controller" .) }}
  {{- else if $.Files.Get (printf "roles/%s.yaml" .) }}
    {{- $addons = append $addons . }}
  {{- else if not $.Values.grantManagerRights }}
    {{- fail (printf "controllers: %q is not an add-on; if it is one of upstream's, set grantManagerRights" .) }}
  {{- else }}
    {{- $stock = append $stock . }}
  {{- end }}
{{- end }}
{{- toYaml (dict "addons" $addons "stock" $stock) }}
{{- end }}

{{/* The name of the Lease. It never is that of upstream's, whatever the release is called. */}}
{{- define "kcm.lease" -}}
kcm-{{ .Release.Name }}
{{- end }}

{{- define "kcm.labels" -}}
app.kubernetes.io/name: kcm
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "kcm.subject" -}}
- { kind: ServiceAccount, namespace: {{ .Release.Namespace | quote }}, name: {{ .Release.Name | quote }} }
{{- end }}
