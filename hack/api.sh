#!/usr/bin/env bash
# Usage: api.sh check|record
# Compares the module's exported API with its baseline, or records the baseline.
set -euo pipefail

module=envshard.dev/envshard baseline=hack/api-baseline.zip apidiff=bin/tools/apidiff

if [ "$1" = record ]; then
	# The baseline has source positions, which must not name this checkout.
	# These are the flags of "make dist", so the two share compiled packages.
	CGO_ENABLED=0 GOFLAGS="$(go env GOFLAGS) -trimpath" exec $apidiff -m -w $baseline $module
fi

notes=$(mktemp)
trap 'rm -f "$notes"' EXIT
if ! changes=$($apidiff -m $baseline $module 2>"$notes"); then
	grep -v '^Ignoring internal package' "$notes" >&2
	exit 1
fi
[ -n "$changes" ] || exit 0

echo "$changes"
case $changes in
*"Incompatible changes"*) echo 'Programs that use the library would stop compiling. Keep the old API beside the new.' ;;
*) echo 'What is exported stays for good. If these additions are meant, run "make api-baseline".' ;;
esac
exit 1
