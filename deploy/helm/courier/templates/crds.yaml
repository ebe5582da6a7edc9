{{- /*
Templates and not the crds directory, which Helm never upgrades. They are kept
at uninstall: deleting a CRD deletes its objects, with nobody left to clean up.

They belong to the default environment. Argo CD renders a chart with no cluster to look
at, so another environment's release could not tell that it would replace production's.
*/}}
{{- if and .Values.crds.install (eq (lower .Values.environment) (lower .Values.defaultEnvironment)) }}
{{- range $path, $_ := .Files.Glob "files/crds/*.yaml" }}
{{- $crd := $.Files.Get $path | fromYaml }}
{{- if not (include "courier.foreignCRD" (list $ $crd.metadata.name)) }}
{{- $_ := set $crd.metadata.annotations "helm.sh/resource-policy" "keep" }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}
{{- end }}
