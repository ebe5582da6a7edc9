#!/usr/bin/env bash
# Usage: render-base.sh HELM CHART
# Prints the chart with its default values, less what only Helm has a use for.
set -euo pipefail

echo '# Code generated from the Helm chart by "make manifests". DO NOT EDIT.'
"$1" template courier "$2" --namespace courier-system --set crds.install=false |
	grep -v -e '^# Source: ' -e ' helm.sh/chart: ' -e ' app.kubernetes.io/managed-by: ' -e '^$'
