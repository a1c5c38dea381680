{{- $chosen := include "kcm.controllers" . | fromYaml }}
{{- $global := printf "kcm:%s:%s" .Release.Namespace .Release.Name }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .Release.Name | quote }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ .Release.Name | quote }}
rules:
  - { apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create] }
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ include "kcm.lease" . }}]
    verbs: [get, list, watch, update]
  - { apiGroups: [""], resources: [events], verbs: [create, patch] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ .Release.Name | quote }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ .Release.Name | quote }} }
subjects:
  {{- include "kcm.subject" . | nindent 2 }}
---
# With the next, this lets kcm check who asks for its metrics.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $global }}
  namespace: kube-system
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: extension-apiserver-authentication-reader }
subjects:
  {{- include "kcm.subject" . | nindent 2 }}
{{- range list "auth-delegator" (ternary "" "kube-controller-manager" (empty $chosen.stock)) | compact }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $global }}:{{ . }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:{{ . }}" }
subjects:
  {{- include "kcm.subject" $ | nindent 2 }}
{{- end }}
{{- range $chosen.addons }}
{{- $documents := $.Files.Get (printf "roles/%s.yaml" .) | splitList "\n---" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $global }}:{{ . }}
rules: {{- concat (index $documents 0 | fromYaml).rules (get $.Values.rules . | default list) | toYaml | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $global }}:{{ . }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "{{ $global }}:{{ . }}" }
subjects:
  {{- if $chosen.stock }}
  {{- (index $documents 1 | fromYaml).subjects | toYaml | nindent 2 }}
  {{- else }}
  {{- include "kcm.subject" $ | nindent 2 }}
  {{- end }}
{{- end }}
