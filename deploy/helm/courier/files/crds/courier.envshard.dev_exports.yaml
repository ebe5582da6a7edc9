---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: exports.courier.envshard.dev
spec:
  group: courier.envshard.dev
  names:
    categories:
    - courier
    kind: Export
    listKind: ExportList
    plural: exports
    singular: export
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .metadata.labels.courier\.envshard\.dev/holder
      name: Environment
      type: string
    - jsonPath: .spec.source.kind
      name: Kind
      type: string
    - jsonPath: .spec.source.name
      name: Source
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          An Export copies fields of another object in its namespace into a ConfigMap,
          and keeps them current.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: ExportSpec says what to copy, and where to.
            properties:
              configMapName:
                description: |-
                  ConfigMapName names the ConfigMap to create. It defaults to the Export's
                  name and cannot be changed.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
              source:
                description: |-
                  Source is the object to read. It needs the label
                  courier.envshard.dev/allow=true, and a kind that is in courier's
                  --export-kinds. A Secret is never read.
                properties:
                  apiVersion:
                    description: APIVersion is the source's apiVersion, such as "v1"
                      or "apps/v1".
                    maxLength: 317
                    pattern: ^([a-z0-9]([-.a-z0-9]*[a-z0-9])?/)?[a-z]([-a-z0-9]*[a-z0-9])?$
                    type: string
                  kind:
                    description: Kind is the source's kind, such as "Service".
                    maxLength: 63
                    pattern: ^[A-Za-z][-A-Za-z0-9]*$
                    type: string
                  name:
                    description: Name is the source's name.
                    maxLength: 253
                    pattern: ^\.{0,2}[^./%][^/%]*$
                    type: string
                required:
                - apiVersion
                - kind
                - name
                type: object
              values:
                additionalProperties:
                  type: string
                description: |-
                  Values maps each key of the ConfigMap to an expression in kubectl's
                  JSONPath. The braces are optional.
                maxProperties: 128
                minProperties: 1
                type: object
                x-kubernetes-validations:
                - message: 'each key must be a ConfigMap key: letters, digits, ''-'',
                    ''_'' and ''.'''
                  rule: self.all(key, key.matches('^[-._a-zA-Z0-9]{1,253}$') && key
                    != '.' && !key.startsWith('..'))
            required:
            - source
            - values
            type: object
          status:
            default:
              observedGeneration: -1
            description: Status is what both kinds report, in the form that kstatus
              reads.
            properties:
              conditions:
                description: |-
                  Conditions has Ready, and beside it Reconciling while courier is retrying
                  or Stalled while it waits for someone to fix something.
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              observedGeneration:
                description: |-
                  ObservedGeneration is the generation that the conditions describe. It is
                  -1 before the first reconcile, so that a new object does not look current.
                format: int64
                type: integer
            type: object
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - fieldPath: .spec.configMapName
          message: 'configMapName cannot be changed: create another Export'
          rule: '(has(self.spec.configMapName) ? self.spec.configMapName : self.metadata.name)
            == (has(oldSelf.spec.configMapName) ? oldSelf.spec.configMapName : self.metadata.name)'
    served: true
    storage: true
    subresources:
      status: {}
