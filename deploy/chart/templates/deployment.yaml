{{- $chosen := include "kcm.controllers" . | fromYaml }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{- include "kcm.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{- include "kcm.labels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "kcm.labels" . | nindent 8 }}
    spec:
      serviceAccountName: {{ .Release.Name | quote }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      volumes: {{ toJson .Values.volumes }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "kcm.labels" . | nindent 14 }}
      containers:
        - name: kcm
          image: {{ .Values.image | quote }}
          args:
            - --controllers={{ join "," .Values.controllers }}
            - --use-service-account-credentials={{ not (empty $chosen.stock) }}
            - --leader-elect-resource-namespace={{ .Release.Namespace }}
            - --leader-elect-resource-name={{ include "kcm.lease" . }}
            {{- range .Values.flags }}
            - {{ quote . }}
            {{- end }}
          ports:
            - { name: https, containerPort: 10257 }
          livenessProbe:
            httpGet: { scheme: HTTPS, port: https, path: /healthz }
            timeoutSeconds: 15
            failureThreshold: 8
          readinessProbe:
            httpGet: { scheme: HTTPS, port: https, path: /readyz }
            timeoutSeconds: 15
          resources: {{ toJson .Values.resources }}
          volumeMounts: {{ toJson .Values.volumeMounts }}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
