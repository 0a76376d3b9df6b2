#!/usr/bin/env bash
# dist.sh FOLDER OS/ARCH... builds a static archive for each target, and for Linux a Debian package.
set -euo pipefail
mkdir -p "$1"
output=$(cd "$1" && pwd)
shift
cd "$(dirname "$0")/.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
umask 022

# The manual links to the examples, so they come along, less what running them leaves behind.
manual=$work/manual
mkdir "$manual"
tar -cf - --exclude target --exclude node_modules --exclude __pycache__ --exclude data README.md docs examples | tar -C "$manual" -xf -
# The tests' sources do not, so links to them become plain text.
sed -E 's#\[([^]]*)\]\(\.\./(interop|\.ci)/[^)]*\)#\1#g' docs/interop.md >"$manual/docs/interop.md"

package() { # BINARY VERSION ARCH
	local root=$work/deb-$3
	mkdir -p "$root"/{DEBIAN,etc/trivium,lib/systemd/system,usr/bin,usr/share/doc/trivium}
	install -m 755 "$1" "$root/usr/bin"
	install -m 644 packaging/trivium.yaml "$root/etc/trivium"
	install -m 644 packaging/trivium.service "$root/lib/systemd/system"
	cp -R "$manual"/* "$root/usr/share/doc/trivium"
	install -m 755 packaging/debian/{postinst,prerm,postrm} "$root/DEBIAN"
	echo /etc/trivium/trivium.yaml >"$root/DEBIAN/conffiles"
	# To dpkg a tilde means "before", as a hyphen does to Go.
	sed -e "s/@VERSION@/${2//-/\~}/" -e "s/@ARCH@/$3/" packaging/debian/control >"$root/DEBIAN/control"
	dpkg-deb --root-owner-group -Zgzip --build "$root" "$output/trivium_$2_$3.deb" >/dev/null
}

for target in "$@"; do
	system=${target%/*} architecture=${target#*/}
	binary=$work/$system-$architecture/trivium
	CGO_ENABLED=0 GOOS=$system GOARCH=$architecture go build -trimpath -ldflags -s -o "$binary" ./cmd/trivium
	version=$(go version -m "$binary" | awk '$1 == "mod" { sub(/^v/, "", $3); print ($3 == "(devel)" ? "0.0.0" : $3) }')
	name=trivium_${version}_${system}_$architecture
	mkdir "$work/$name"
	cp -R "$binary" "$manual"/* "$work/$name"
	tar -C "$work" -czf "$output/$name.tar.gz" "$name"
	if [[ $system == linux ]]; then
		package "$binary" "$version" "$architecture"
	fi
done
cd "$output"
shasum -a 256 trivium_* | tee SHA256SUMS
