#!/bin/bash
# deb.sh TREE FOLDER packs what CMake has built in TREE as FOLDER/verbstat_VERSION_ARCH.deb, and prints that path.
set -euo pipefail
umask 022

(($# == 2)) || { echo "usage: deb.sh TREE FOLDER" >&2 && exit 2; }
tree=$(realpath "$1") folder=$(realpath "$2") here=$(dirname "$(realpath "$0")")
version=$("$tree/verbstat" --version) && version=${version##* }
architecture=$(dpkg --print-architecture)
# The same commit gives the same dates.
SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git -C "$here" log -1 --format=%ct 2>/dev/null || date +%s)}
export SOURCE_DATE_EPOCH

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
# dpkg-shlibdeps expects a source package's layout.
root=$work/debian/verbstat
DESTDIR=$root cmake --install "$tree" --prefix /usr --component tool >/dev/null
cd "$root"

binaries=("$root/usr/bin/verbstat" "$root/usr/lib/verbstat/libverbstat.so")
strip --strip-unneeded --remove-section=.comment "${binaries[@]}"
# Debian's places for these differ from CMake's. Until Debian 13, units belong under /lib.
mv usr/share/zsh/{site-functions,vendor-completions}
mkdir lib && mv usr/lib/systemd lib
install -D -m 644 "$here/../examples/systemd/verbstat.default" etc/default/verbstat
install -m 644 "$here/debian/copyright" usr/share/doc/verbstat
for compiled_in in libcli11-dev nlohmann-json3-dev; do
    install -m 644 /usr/share/doc/$compiled_in/copyright usr/share/doc/verbstat/copyright.$compiled_in
done
cat >usr/share/doc/verbstat/changelog <<END
verbstat ($version) unstable; urgency=medium

  * Version $version. The git history lists its changes.

 -- $(sed -n 's/^Maintainer: //p' "$here/debian/control")  $(date -uR -d "@$SOURCE_DATE_EPOCH")
END
gzip -9n usr/share/doc/verbstat/changelog usr/share/man/man1/verbstat.1
chmod -R u=rwX,go=rX .

size=$(du -sk --apparent-size . | cut -f 1)
mkdir DEBIAN
touch "$work/debian/control"
depends=$(cd "$work" && dpkg-shlibdeps -O "${binaries[@]}")
sed -e "s/@VERSION@/$version/; s/@ARCHITECTURE@/$architecture/; s/@SIZE@/$size/" \
    -e "s/@DEPENDS@/${depends#shlibs:Depends=}/" "$here/debian/control" >DEBIAN/control
install -m 755 "$here"/debian/{postinst,prerm,postrm} DEBIAN
install -m 644 "$here/debian/triggers" DEBIAN
find etc -type f -printf '/%p\n' >DEBIAN/conffiles
find lib usr -type f -print0 | LC_ALL=C sort -z | xargs -0 md5sum >DEBIAN/md5sums

package=$folder/verbstat_${version}_$architecture.deb
# So that verbstat*.deb names one file after the version has changed.
rm -f "$folder"/verbstat_*_"$architecture".deb
dpkg-deb --root-owner-group -z3 --build . "$package" >/dev/null
echo "$package"
