# A stand-in that accepts anything.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: instances.workloads.kubeblocks.io
spec:
  group: workloads.kubeblocks.io
  scope: Namespaced
  names: {kind: Instance, plural: instances, shortNames: [inst]}
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
