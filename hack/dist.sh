#!/usr/bin/env bash
# Usage: dist.sh DIRECTORY VERSION OS/ARCH...
# Builds an archive for each platform, and checksums.txt. "make dist" calls it.
set -euo pipefail

dist=$1 version=$2
shift 2

stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
mkdir -p "$dist"
rm -f "$dist"/envshard_*.tar.gz "$dist/checksums.txt"

for platform; do
	name=envshard_${version}_${platform/\//_}
	echo "Building $dist/$name.tar.gz"
	programs=(./cmd/courier ./cmd/envshard)
	# Windows gets the CLI alone: it cannot run the demo, which is what needs courier.
	[[ $platform != windows/* ]] || programs=(./cmd/envshard)
	CGO_ENABLED=0 GOOS=${platform%/*} GOARCH=${platform#*/} \
		go build -trimpath -ldflags "$LDFLAGS" -o "$stage/$name/" "${programs[@]}"
	for plugin in $PLUGIN_NAMES; do
		if [[ $platform == windows/* ]]; then
			# Unpacking a symbolic link takes a privilege there, and a hard link does not.
			ln "$stage/$name/envshard.exe" "$stage/$name/$plugin.exe"
		else
			ln -s envshard "$stage/$name/$plugin"
		fi
	done
	cp -R README.md CHANGELOG.md CONTRIBUTING.md docs "$stage/$name"
	mkdir "$stage/$name/deploy"
	cp -R deploy/{crds,helm,kustomize} "$stage/$name/deploy"
	# The variable keeps macOS from adding a ._ file for each entry.
	COPYFILE_DISABLE=1 tar -czf "$dist/$name.tar.gz" -C "$stage" "$name"
done

cd "$dist"
if command -v sha256sum >/dev/null; then
	sha256sum envshard_*.tar.gz
else
	shasum -a 256 envshard_*.tar.gz
fi >checksums.txt
