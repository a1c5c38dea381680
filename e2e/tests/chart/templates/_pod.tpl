{{- define "pod" -}}
metadata:
  labels: {app: {{ .app }}}
  annotations:
    note: "<b>R&D</b> naïve 日本語 🚀 \u2028\u2029 \t\b\f\u0001\u007f \"quoted\" back\\slash"
spec:
  restartPolicy: {{ .restart | default "Always" }}
  containers:
    - name: app
      image: example.com/app:{{ .tag }}
      command: [sh, -c, "test 1 < 2 && echo 'é' > /tmp/x"]
      env:
        - name: MEMORY
          valueFrom: {resourceFieldRef: {resource: limits.memory}}
      resources:
        requests: {cpu: "0.1", memory: 129e6, ephemeral-storage: 0.5Gi}
        limits: {cpu: 1000m, memory: 1024Mi}
    - name: bare
      image: example.com/bare:1
  volumes:
    - name: scratch
      emptyDir: {sizeLimit: "1.5e3"}
{{- end }}
